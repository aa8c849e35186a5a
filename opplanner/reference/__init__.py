"""The NumPy interpreter, which defines what every primitive computes."""
