"""The benchmark. To add a figure, write a part that measures, and give it a row in figures.py."""
