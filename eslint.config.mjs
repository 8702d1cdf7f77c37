// ESLint's recommended rules, for the page and the Node clients. `make lint` runs them.
// ESLint stays at version 9, because 10 does not run on Debian 12's Node 18.

import js from "@eslint/js";
import globals from "globals";

const PAGE = "rbnb/web/page/**/*.js";
const NODE_CLIENTS = "clients/node/**/*.js";

export default [
  { files: [PAGE, NODE_CLIENTS], ...js.configs.recommended },
  // index.html loads BokehJS as a plain script, before the page's modules.
  { files: [PAGE], languageOptions: { globals: { ...globals.browser, Bokeh: "readonly" } } },
  { files: [NODE_CLIENTS], languageOptions: { globals: globals.nodeBuiltin } },
];
