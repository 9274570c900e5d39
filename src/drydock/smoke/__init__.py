"""Tests an image: first what needs no accelerator, then the devices, then a real server. It starts in `run`."""
