"""One module for each `--setup`, with the scenario that runs it and the checker of its results."""
