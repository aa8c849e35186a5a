# A linear layer and a LayerNorm spelled out, as exporters write it. Safe in f32, and not in f16.
format: 1
name: norm

inputs:
  x: {dtype: f32, shape: [batch, 4], range: [-100, 100]}

constants:
  weights: {dtype: f32, value: [[2, -1, 0.5], [1, 1, -2], [-1.5, 0.5, 1], [0.5, -2, 1]]}
  epsilon: {dtype: f32, value: 1e-12}

nodes:
  hidden: {op: matmul, inputs: [x, weights]}
  mean: {op: reduce_mean, inputs: [hidden], attributes: {axes: [1]}}
  centred: {op: subtract, inputs: [hidden, mean]}
  squares: {op: multiply, inputs: [centred, centred]}
  variance: {op: reduce_mean, inputs: [squares], attributes: {axes: [1]}}
  padded: {op: add, inputs: [variance, epsilon]}
  deviation: {op: sqrt, inputs: [padded]}
  unit: {op: divide, inputs: [centred, deviation]}
  y: {op: gelu, inputs: [unit]}

outputs: [y]
