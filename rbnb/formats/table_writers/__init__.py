"""Writing series as tables: CSV, JSON Lines, Parquet and pandas.

- `row_alignment` joins the series by time into rows.
- `csv_writer`, `json_writer`, `parquet_writer` and `dataframe` each write one format.
- `cell_text` formats whole columns as text, for CSV and JSON.
- `overview_table` presents overviews as series that those writers can take.
"""
