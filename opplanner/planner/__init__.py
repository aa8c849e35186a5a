"""Composes operators into a plan and emits its obligations."""
