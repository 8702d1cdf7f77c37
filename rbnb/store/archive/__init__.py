"""The LMDB file of a data folder. docs/format.md describes its bytes."""

FORMAT_VERSION = b"1"
