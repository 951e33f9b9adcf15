"""Saving the state of files (start at `tree`), and putting it back (`restore`)."""
