"""ONNX, YAML, plan and tensor files."""
