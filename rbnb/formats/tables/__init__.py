"""Reading tables for import: CSV and its relatives, JSON Lines and Parquet. Start at `reader`.

- A `table.Table` splits a file into rows and cells. `text` and `parquet` implement it.
- `times` finds and parses the time of each row.
- `value_column` infers each other column's type, and converts its cells to samples.
- `channel_type` converts numbers to the dtype that their channel already has.
- `stray_lines` decides what to do with lines that are not rows.
- `row_buffer` keeps the parsed rows until they are stored, and `row_order` sorts them. The NPZ
  reader uses these two as well, so they must not need pyarrow.
- `number_format` tells decimal points and commas from thousands separators.
- `hints` holds the user's options.
"""
