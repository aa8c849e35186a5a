"""Reads and writes graphs as YAML or JSON."""
