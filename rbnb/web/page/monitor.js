// The newest samples of some channels, from the server's Monitor. Each message is asked for by a
// redraw, so nothing piles up for a slow or a hidden tab.

import { Refusal, pause } from "./link.js";
import { unpack } from "./trace.js";

const RETRY_MS = 1000;

export class Monitor {
  #socket = null;
  #owed = false; // a message has been asked for
  #started = false;
  #closed = false;

  /** `receive` gets each message. Before a connection's first, anything may have been missed. */
  constructor(link, channels, receive) {
    this.channels = channels;
    this.#run(link, receive);
  }

  ask(width) {
    if (this.#socket?.readyState !== WebSocket.OPEN || this.#owed) return;
    this.#socket.send(
      JSON.stringify(this.#started ? { width } : { width, channels: this.channels }),
    );
    this.#owed = true;
  }

  close() {
    this.#closed = true;
    // Closing it before it is open would count as a failure.
    if (this.#socket?.readyState === WebSocket.CONNECTING)
      this.#socket.onopen = () => this.#socket.close();
    else this.#socket?.close();
  }

  async #run(link, receive) {
    while (!this.#closed) {
      try {
        const address = await link.ticketed("page/live");
        if (!this.#closed) await this.#connection(address.href.replace(/^http/, "ws"), receive);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        await pause(RETRY_MS);
      }
      await pause(RETRY_MS / 4);
    }
  }

  #connection(address, receive) {
    const socket = (this.#socket = new WebSocket(address));
    socket.binaryType = "arraybuffer";
    this.#owed = this.#started = false;
    return new Promise((resolve, reject) => {
      socket.onclose = resolve;
      socket.onmessage = ({ data }) => {
        if (this.#closed) return;
        if (typeof data === "string") {
          const refusal = new Refusal(JSON.parse(data).error);
          receive({ refusal });
          return reject(refusal);
        }
        const first = !this.#started;
        [this.#owed, this.#started] = [false, true];
        receive({ ...unpack(data), first });
      };
    });
  }
}
