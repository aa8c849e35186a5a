# A cross-entropy with a common mistake: the logarithm of a softmax, which can underflow to 0.
format: 1
name: loss

inputs:
  logits: {dtype: f32, shape: [batch, 10], range: [-80, 80]}
  target: {dtype: f32, shape: [batch, 10], range: [0, 1]}

nodes:
  p: {op: softmax, inputs: [logits]}
  log_p: {op: log, inputs: [p]}
  weighted: {op: multiply, inputs: [target, log_p]}
  total: {op: sum_all, inputs: [weighted]}
  loss: {op: negate, inputs: [total]}

outputs: [loss, p]

dims:
  batch: 1..256
