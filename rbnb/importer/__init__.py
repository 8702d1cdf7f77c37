"""Imports files into rings, for `rbnb import`.

All of a file is checked, also against what the ring holds, before any of it is stored.

- `file_import` drives an import, and `growing_files` one with `--follow`.
- `files` opens each file with its reader from `rbnb.formats`.
- `survey` counts and checks a file's samples, and `overlap` finds those already in the ring.
- `plan` decides from both what to store, and stores it.
"""
