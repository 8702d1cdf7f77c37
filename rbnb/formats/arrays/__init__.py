"""Reading and writing NumPy's files.

`npz_reader` imports NPZ files, and `npz_writer` exports them. `npy` writes npy for HTTP downloads.
"""
