"""What the server does for each call of the service `Rings`."""
