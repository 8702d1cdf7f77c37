"""Reading and writing WAV and FLAC files.

- `reader` imports a file. It reads plain WAV itself, and leaves compressed files to `decoder`.
- `writer` exports a file, through `wav_writer` or `flac_writer`.
- `label` is the metadata that an export embeds, so that an import can restore the times.
- `wav_chunks` and `flac_blocks` know the structure of the two formats.
- `samples` describes a file's samples, and converts series to them.
"""
