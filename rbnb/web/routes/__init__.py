"""The routes of the HTTP API and of the page.

`read`, `write`, `websockets`, `admin`, `jobs` and `metrics` are the public API. `page_files` serves
the page, and `plots` its data.

A public route's docstring is its description in /openapi.json, and its function's name is its
operation id. The names of the response models appear there too.
"""
