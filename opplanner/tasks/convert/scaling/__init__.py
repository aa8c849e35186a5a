"""Translates a float graph to fixed point, with a bound on how far each value moves."""
