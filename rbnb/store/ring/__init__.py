"""One ring as an immutable value, and the views through which it is read.

A ring holds its frames in blocks. New frames first form small blocks at its end, called the tail.
Once the tail is large enough, it is merged into one sealed block, which never changes again.
"""
