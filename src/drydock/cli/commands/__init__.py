"""One module for each command, named after it: its flags and its output."""
