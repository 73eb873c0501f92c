"""A file for each group of commands, and the parts that only it uses."""
