"""Splitting text files into rows and cells: CSV and its relatives, and JSON Lines.

`delimited` and `json_lines` are the two tables, and both read through `text_file`. For delimited
text, `layout` first finds the separator and the header, with the help of `line_kinds` and
`logger_formats`. `arrow_splitter` is its fast path.
"""
