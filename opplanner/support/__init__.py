"""Errors, atomic files and YAML reading, which every layer needs."""
