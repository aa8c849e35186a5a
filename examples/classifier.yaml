# A two-layer classifier in integers alone. A real value is the stored one divided by its scale.
format: 1
name: classifier

inputs:
  x: {dtype: i64, shape: [batch, 4], scale: 1000, range: [-8000, 8000]}

constants:
  first:
    dtype: i64
    scale: 4096
    value: [[2048, -1024, 614], [1229, 3277, -2867], [-1638, 410, 2458], [819, -3686, 1024]]
  second: {dtype: i64, scale: 4096, value: [[6144, -4915], [-3277, 5325], [2867, -1229]]}

nodes:
  sums: {op: matmul, inputs: [x, first]}
  hidden: {op: tanh, inputs: [sums]}
  products: {op: matmul, inputs: [hidden, second]}
  logits: {op: rescale, inputs: [products], attributes: {scale: 10000}}
  y: {op: softmax, inputs: [logits]}

outputs: [y]
