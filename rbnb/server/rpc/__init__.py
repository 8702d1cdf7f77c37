"""What all calls share: sending and receiving, quotas, and calls from inside the process."""
