// The page's HTTP connection to the server: requests, the token, and reconnecting.

import { byId, setText } from "../base/dom.js";
import { MILLISECOND, SECOND, between, later } from "../base/times.js";

const TIMEOUT_MS = 8000;
const MAX_RETRY_MS = 2000;
const RECENT = 60 * SECOND;
const MAX_CLOCK_LEAD = 5 * SECOND;
const TOLERATED_SKEW = 5 * SECOND;

/** The server or a plugin refused a request. Trying again at once will not help. */
export class Refusal extends Error {}

/** Returns the message of a caught `Refusal`, and throws any other error again. */
export function refusalText(error) {
  if (error instanceof Refusal) return error.message;
  throw error;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Makes requests, and shows the login dialog or the warning of a lost connection. */
export class Connection {
  reconnections = 0; // how often the connection was lost and has come back
  #token = sessionStorage.getItem("token");
  #served = false; // true once the page holds data that the server gave for this token
  #skew = 0;
  #waiting = null; // a promise, while requests wait for the server or for a token

  get lost() {
    return !byId("lost").hidden;
  }

  /** The time by the server's clock, since that of a phone or a field laptop may be wrong. */
  get now() {
    return later(BigInt(Date.now()) * 1000000n, this.#skew);
  }

  /** Whether a channel whose newest sample has this time is probably still being written. */
  isRecent(time) {
    return between(time, this.now) < RECENT;
  }

  /** Whether this time lies further ahead than clocks usually differ. */
  isFuture(time) {
    return between(this.now, time) >= MAX_CLOCK_LEAD;
  }

  /**
   * Makes a request, and returns what `read` makes of the response: by default, its JSON.
   *
   * It waits and tries again while the connection is lost or a token is missing, until `signal`
   * aborts it. With `once`, a lost connection throws a `Refusal` instead, since a change must be
   * made neither twice nor much later.
   */
  async fetch(path, query = {}, { read = (body) => body.json(), signal, once, ...options } = {}) {
    for (;;) {
      if (once && this.lost) throw new Refusal("the server does not answer, so nothing was sent");
      await this.#waiting;
      const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
      // A slow request is aborted only if the server's health check does not answer either.
      const abort = new AbortController();
      const watch = setInterval(async () => (await isServerUp()) || abort.abort(), TIMEOUT_MS / 2);
      try {
        const either = signal ? AbortSignal.any([abort.signal, signal]) : abort.signal;
        const response = await fetch(urlOf(path, query), { headers, signal: either, ...options });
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

  /** Returns a URL that needs no Authorization header, for a download or a WebSocket. */
  async urlWithTicket(path, query = {}) {
    await this.fetch("page/about"); // so that the connection is up, and the token known
    const ticket = this.#token ? await this.fetch("api/ticket", {}, { method: "POST" }) : {};
    return urlOf(path, { ...query, ...ticket });
  }

  #wait(until) {
    this.#waiting ??= until().finally(() => (this.#waiting = null));
  }

  async #reconnect() {
    byId("lost").hidden = false;
    let delay = 250;
    do await sleep((delay = Math.min(delay * 2, MAX_RETRY_MS)));
    while (!(await isServerUp()));
    byId("lost").hidden = true;
    this.reconnections++;
  }

  async #askForToken() {
    // The next token may have other rights, so no data of this one's may stay. Reload: the address
    // keeps the view, and the fresh page asks for a token.
    if (this.#served) return new Promise(() => location.reload());
    const dialog = byId("login");
    const text = this.#token
      ? "The server does not know that token."
      : "It is kept until this tab closes.";
    setText(byId("login-text"), text);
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

function urlOf(path, query) {
  const url = new URL(path, location.href);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) url.searchParams.append(name, value);
  }
  return url;
}

async function isServerUp() {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch("healthz", { signal }).catch(() => null);
  return response?.ok;
}
