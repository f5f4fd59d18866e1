"""A model and its runs, for people to read."""
