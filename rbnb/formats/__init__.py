"""File formats: reading files into series, and writing series to files. Nothing here uses a server.

For an import, each format has a reader that presents its file as a `recording.Recording`. For an
export, `save` chooses the writer. Writers take *chunks*: a sequence of maps from channel name to
series, which all have the same channels and go forward in time.

- `tables` reads CSV, JSON Lines and Parquet, and `table_writers` writes them.
- `sound` reads and writes WAV and FLAC, and `arrays` NumPy's files.
- `blob_folder` reads and writes a folder with one file for each blob.
- `metadata` converts a channel's metadata to and from JSON.
- `formula_escape` keeps a spreadsheet from running text in CSV as a formula.
- `libraries` checks that the optional libraries are installed.
"""
