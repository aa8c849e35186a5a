"""The one definition of reduction order and of the elementary functions."""

ARITHMETIC_VERSION = 1
"""Changes whenever a bit of any result does."""
