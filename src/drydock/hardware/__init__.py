"""The accelerators that drydock knows, what a container needs for each, and what this host has."""
