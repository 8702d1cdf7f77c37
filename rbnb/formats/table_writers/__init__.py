"""Writing series as tables: CSV, JSON Lines, Parquet and pandas.

`row_alignment` joins the series by time into rows, and there is a writer for each format. CSV and
JSON share `cell_text`, which formats whole columns at once.
"""
