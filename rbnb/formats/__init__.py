"""File formats: reading files into series, and writing series to files. Nothing here uses a server.

For an import, each format has a reader that presents its file as a `recording.Recording`. For an
export, `save` chooses the writer. Writers take *chunks*: a sequence of maps from channel name to
series, which all have the same channels and go forward in time.

- `tables` reads CSV, JSON Lines and Parquet, and `table_writers` writes them.
- `sound` reads and writes WAV and FLAC, and `arrays` NumPy's files.
- `blob_folder` reads and writes a folder with one file for each blob.
"""
