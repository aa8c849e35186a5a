"""Abstract values: an interval, and the kinds of fact that can go with it."""
