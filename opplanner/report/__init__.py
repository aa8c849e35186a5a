"""Renders reports and plans."""
