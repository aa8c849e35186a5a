"""Tries to falsify contracts."""
