// The way to the server: its token, and whether it answers.

import { byId, write } from "./dom.js";
import { MILLISECOND, SECOND, between, later } from "./times.js";

const PATIENCE_MS = 8000;
const MAX_RETRY_MS = 2000;
const RECENT = 60 * SECOND;
const TOLERATED_SKEW = 5 * SECOND;

/** The server or a plugin said no. Unlike a lost link, trying again at once will not help. */
export class Refusal extends Error {}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Link {
  outages = 0; // that are over
  #token = sessionStorage.getItem("token");
  #served = false; // the page holds something that the server gave for this token
  #skew = 0;
  #waiting = null; // for the server or for a token

  get lost() {
    return !byId("lost").hidden;
  }

  /** By the server's clock, since that of a phone or a field laptop may be wrong. */
  get now() {
    return later(BigInt(Date.now()) * 1000000n, this.#skew);
  }

  /** Whether samples up to this time look like those of a source that is still at work. */
  isRecent(time) {
    return between(time, this.now) < RECENT;
  }

  /**
   * It waits out a lost link and a missing token. `read` takes the body, and `signal` gives up.
   * With `once` a lost link is a refusal, since a change must be made neither twice nor much later.
   */
  async fetch(path, query = {}, { read = (body) => body.json(), signal, once, ...options } = {}) {
    for (;;) {
      if (once && this.lost) throw new Refusal("the server does not answer, so nothing was sent");
      await this.#waiting;
      const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
      // A slow answer is no lost link, for as long as the server answers at all.
      const abort = new AbortController();
      const watch = setInterval(async () => (await answers()) || abort.abort(), PATIENCE_MS / 2);
      try {
        const response = await fetch(address(path, query), {
          headers,
          signal: signal ? AbortSignal.any([abort.signal, signal]) : abort.signal,
          ...options,
        });
        this.#noteClock(response);
        this.#served ||= response.ok;
        if (response.ok) return await read(response);
        if (response.status === 401) this.#wait(() => this.#askForToken());
        else if (response.status >= 502 && !once && !response.headers.has("Rbnb-Plugin"))
          this.#wait(() => this.#reconnect());
        else
          throw new Refusal((await response.json().catch(() => ({}))).error ?? response.statusText);
      } catch (error) {
        if (error instanceof Refusal || signal?.aborted) throw error;
        this.#wait(() => this.#reconnect());
        if (once) throw new Refusal("the server did not answer, so it may or may not be done");
      } finally {
        clearInterval(watch);
      }
    }
  }

  /** An address that needs no header, for a download or a WebSocket. */
  async ticketed(path, query = {}) {
    await this.fetch("page/about"); // so that the link is up, and the token known
    const ticket = this.#token ? await this.fetch("api/ticket", {}, { method: "POST" }) : {};
    return address(path, { ...query, ...ticket });
  }

  #wait(until) {
    this.#waiting ??= until().finally(() => (this.#waiting = null));
  }

  async #reconnect() {
    byId("lost").hidden = false;
    let delay = 250;
    do await pause((delay = Math.min(delay * 2, MAX_RETRY_MS)));
    while (!(await answers()));
    byId("lost").hidden = true;
    this.outages++;
  }

  async #askForToken() {
    // The next token may have other rights, so nothing of this one's may stay. The address has the
    // view, and the fresh page asks for a token.
    if (this.#served) return new Promise(() => location.reload());
    const dialog = byId("login");
    const text = this.#token
      ? "The server does not know that token."
      : "It is kept until this tab closes.";
    write(byId("login-text"), text);
    dialog.onclose = () => dialog.showModal();
    dialog.showModal();
    await new Promise((resolve) => {
      dialog.onsubmit = (event) => resolve(event.preventDefault());
    });
    this.#token = byId("token").value.trim();
    sessionStorage.setItem("token", this.#token);
    byId("token").value = "";
    dialog.onclose = null;
    dialog.close();
  }

  #noteClock(response) {
    const skew = (Date.parse(response.headers.get("Date")) - Date.now()) * MILLISECOND;
    this.#skew = Math.abs(skew) > TOLERATED_SKEW ? skew : 0;
  }
}

function address(path, query) {
  const url = new URL(path, location.href);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) url.searchParams.append(name, value);
  }
  return url;
}

async function answers() {
  const response = await fetch("healthz", { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(
    () => null,
  );
  return response?.ok;
}
