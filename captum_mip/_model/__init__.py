"""Calling the user's model safely, and reading what it returns."""
