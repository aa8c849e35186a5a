"""Reads and writes tensor files."""
