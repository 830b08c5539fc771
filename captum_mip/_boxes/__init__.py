"""The loop, and the boxes that it finds."""
