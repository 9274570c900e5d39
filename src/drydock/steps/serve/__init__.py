"""Runs an image with the settings that smoke tests (`run`), or prints them for another tool (`printing`)."""
