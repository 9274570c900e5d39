"""Code that runs inside a container under test, on the standard library and what the image has."""
