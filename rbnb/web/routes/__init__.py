"""The routes of the HTTP API and of the page.

A public route's docstring is its description in /openapi.json, and its function's name is its
operation id. The names of the response models appear there too.
"""
