"""The minima, maxima, sums and counts from which overviews are answered.

`summary` computes, combines and encodes summaries. `tree` stores a ring's summaries, with coarser
ones above the finer.
"""
