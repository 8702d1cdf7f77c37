"""What rbnb asks of the operating system."""
