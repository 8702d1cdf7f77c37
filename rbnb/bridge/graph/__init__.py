"""What is to be run: modules and their wiring, from options or from a pipeline's file."""
