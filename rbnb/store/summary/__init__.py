"""The minima, maxima, sums and counts from which overviews are answered."""
