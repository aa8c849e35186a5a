"""Looks for inputs that refute open obligations."""
