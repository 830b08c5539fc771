"""Captum's door: the classes, all checking of arguments, and the loop over blocks."""
