"""Stores lines of text from stdin or a serial port, for `rbnb push`.

`pusher` runs the stages. `inputs` yields bytes, `splitter` cuts them into lines, and `parser` turns
lines into readings. The parser uses the format that `format_finder` detects, from
`delimited_format` or `named_formats`. With `--rate`, `fixed_rate` then gathers the readings into
runs.
"""
