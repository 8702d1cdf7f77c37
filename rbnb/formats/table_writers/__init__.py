"""Writing series as tables: CSV, JSON Lines, Parquet and pandas."""
