# Needs --operators examples/custom_operator.py.
format: 1
inputs:
  x: {dtype: f32, shape: [n], range: [-1e6, 1e6]}
nodes:
  y: {op: squash, inputs: [x], attributes: {softness: 2}}
outputs: [y]
