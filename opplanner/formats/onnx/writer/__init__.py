"""Writes a graph as ONNX. Start at `model.py`."""
