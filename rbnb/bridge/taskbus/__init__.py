"""What is particular to Taskbus: its packets, descriptors, command lines and projects."""
