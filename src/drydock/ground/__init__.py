"""Models of every file that drydock reads or writes, and its errors."""
