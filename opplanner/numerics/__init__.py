"""The defined machine arithmetic, and the real and interval arithmetic that proofs compare it with."""

ARITHMETIC_VERSION = 1
"""Changes whenever a bit of any result does."""
