"""Settings files: the server's config, and the parsing that all of rbnb's TOML files share.

- `toml` reads a file, and `schema` checks it against classes that declare its tables.
- `server` declares the server's config, with the tables from `links` and `jobs`.
- `mirror_spec` and `cron` parse values that are also used outside the server's config.

An agent's file is declared in `rbnb.jobs.agent.config`, and a pipeline in
`rbnb.bridge.graph.pipeline_file`.
"""
