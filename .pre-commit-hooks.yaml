- id: opplanner
  name: opplanner check
  description: Proves the graphs that [tool.opplanner] names free of NaN, overflow and bad indices.
  entry: opplanner check
  language: python
  files: '\.(onnx|onnxtxt|opplan|ya?ml|json|toml|npy|npz|safetensors)$'
  pass_filenames: false
