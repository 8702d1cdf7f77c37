"""NumPy's files: reading and writing NPZ, and writing npy for downloads."""
