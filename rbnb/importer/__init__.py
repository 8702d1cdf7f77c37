"""Imports files into rings, for `rbnb import`.

All files are checked, also against each other and the ring, before anything is stored.

- `file_import` drives an import, and `growing_files` one with `--follow`.
- `files` opens each file with its reader from `rbnb.formats`, and `survey` counts its samples.
- `file_group` merges the files that overlap in time.
- `overlap` compares their samples with the ring's, and `repeats` finds the equal ones for both.
- `plan` decides what to store, and `writer` stores it.
"""
