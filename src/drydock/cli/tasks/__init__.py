"""One module for each group of commands. Every task found here joins the program."""
