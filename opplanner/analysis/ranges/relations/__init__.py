"""The abstract state, equal elements, and evaluation of a formula backwards or in pieces."""
