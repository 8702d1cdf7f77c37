"""The LMDB file of a data folder. docs/internals/format.md describes its bytes."""

FORMAT_VERSION = b"1"
