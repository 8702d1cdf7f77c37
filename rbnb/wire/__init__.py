"""The generated stubs, and the one place where the model and the proto meet."""
