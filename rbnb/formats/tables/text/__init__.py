"""Splitting text files into rows and cells: CSV and its relatives, and JSON Lines.

`delimited` and `json_lines` are the two tables, and both read through `text_file`. For delimited
text, `layout` first finds the separator and the header, and `logger_formats` adds the rules of
particular loggers. `arrow_splitter` is its fast path.
"""
