// Print samples as JSON lines: those of a subscription until Ctrl-C, or those of a window.

import { once } from "node:events";
import { parseArgs } from "node:util";

import { connect } from "./connection.js";
import { request, subscribe } from "./reader.js";
import { formatTime, parseSeconds, parseTime } from "./times.js";

const USAGE = `usage: node sink.js subscribe|request PATTERN... [--server HOST:PORT]
         [--oldest | --last SECONDS | --start TIME [--end TIME]]`;
const OPTIONS = {
  server: { type: "string" },
  oldest: { type: "boolean" },
  last: { type: "string" },
  start: { type: "string" },
  end: { type: "string" },
  help: { type: "boolean" },
};
const ENDLESS = String(2n ** 63n - 1n);

function startOf({ oldest, last, start }) {
  if (start !== undefined) return { time: String(parseTime(start)) };
  if (last !== undefined) return { last: String(parseSeconds(last)) };
  return oldest ? { oldest } : {};
}

function windowOf(options) {
  const { oldest, last = "0", time } = startOf(options);
  if (oldest) return { reference: "REFERENCE_OLDEST", duration: ENDLESS };
  if (!time) return { reference: "REFERENCE_NEWEST", duration: last };
  const { end } = options;
  const extent = end === undefined ? { duration: ENDLESS } : { end: String(parseTime(end)) };
  return { reference: "REFERENCE_ABSOLUTE", start: time, ...extent };
}

/** Turns numbers that JSON cannot hold, or that its readers would round, into strings. */
function jsonSafe(_, value) {
  if (typeof value === "bigint") return String(value);
  return typeof value === "number" && !Number.isFinite(value) ? String(value) : value;
}

function lineOf(sample) {
  const value = Buffer.isBuffer(sample.value) ? sample.value.toString("base64") : sample.value;
  const json = JSON.stringify({ ...sample, time: formatTime(sample.time), value }, jsonSafe);
  // JSON allows these control characters as they are, and a terminal would obey them.
  return `${json.replace(/[\x7f-\x9f]/g, (each) => `\\u00${each.charCodeAt().toString(16)}`)}\n`;
}

async function main() {
  const { values: options, positionals } = parseArgs({ options: OPTIONS, allowPositionals: true });
  const [command, ...patterns] = positionals;
  if (options.help) return console.log(USAGE);
  if (command !== "subscribe" && command !== "request") {
    throw new Error("say subscribe or request, and then the channels; see --help");
  }
  if (["oldest", "last", "start"].filter((name) => name in options).length > 1) {
    throw new Error("give only one of --oldest, --last and --start");
  }
  if ("end" in options && !(command === "request" && "start" in options)) {
    throw new Error("--end is for a request with --start");
  }

  process.stdout.on("error", (error) => {
    if (error.code !== "EPIPE") console.error(`error: ${error.message}`);
    process.exit(error.code === "EPIPE" ? 0 : 1); // a closed pipe, as with `head`, is no failure
  });
  if (command === "subscribe") {
    for (const signal of ["SIGINT", "SIGTERM"]) {
      process.once(signal, () => process.stdout.write("", () => process.exit()));
    }
  }

  const connection = connect(options.server);
  try {
    const samples =
      command === "subscribe"
        ? subscribe(connection, patterns, startOf(options))
        : request(connection, patterns, windowOf(options));
    for await (const sample of samples) {
      if (!process.stdout.write(lineOf(sample))) await once(process.stdout, "drain");
    }
  } finally {
    connection.close();
  }
}

main().catch((error) => {
  console.error(`error: ${error.details ?? error.message}`);
  process.exitCode = 1;
});
