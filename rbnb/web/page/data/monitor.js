// Receives the newest samples of some channels over a WebSocket, from the server's Monitor.
//
// The server sends a message only when asked, and the page asks only at an animation frame. So
// nothing piles up for a slow or a hidden tab.

import { Refusal, sleep } from "./connection.js";
import { unpack } from "./trace.js";

const RETRY_MS = 1000;

export class Monitor {
  #socket = null;
  #asked = false; // true while a message is awaited
  #started = false;
  #closed = false;

  /** `receive` is called with each message. Before one marked `first`, samples may be missed. */
  constructor(connection, channels, receive) {
    this.channels = channels;
    this.#run(connection, receive);
  }

  /** Asks for the next message, with cells of this `width`, unless one is awaited already. */
  ask(width) {
    if (this.#socket?.readyState !== WebSocket.OPEN || this.#asked) return;
    const request = this.#started ? { width } : { width, channels: this.channels };
    this.#socket.send(JSON.stringify(request));
    this.#asked = true;
  }

  close() {
    this.#closed = true;
    // Closing it before it is open would count as a failure.
    if (this.#socket?.readyState === WebSocket.CONNECTING)
      this.#socket.onopen = () => this.#socket.close();
    else this.#socket?.close();
  }

  async #run(connection, receive) {
    while (!this.#closed) {
      try {
        const address = await connection.urlWithTicket("page/live");
        if (!this.#closed) await this.#openSocket(address.href.replace(/^http/, "ws"), receive);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        await sleep(RETRY_MS);
      }
      await sleep(RETRY_MS / 4);
    }
  }

  #openSocket(address, receive) {
    const socket = (this.#socket = new WebSocket(address));
    socket.binaryType = "arraybuffer";
    this.#asked = this.#started = false;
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
        [this.#asked, this.#started] = [false, true];
        receive({ ...unpack(data), first });
      };
    });
  }
}
