"""Answering requests and overviews, in steps of bounded size."""
