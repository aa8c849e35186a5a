# Every later release must read this folder as the tests here say. Never change it.
format: 1
name: kept
inputs:
  x: {dtype: f32, shape: [batch, 3], range: [-8, 8]}
  cents: {dtype: i64, shape: [batch], range: 0..1000, scale: 100}
  loose: {dtype: float16, shape: [], finite: false}
constants:
  half: 0.5
  shift: {dtype: f32, value: [1, 2, 3], shape: [3]}
  w: {file: weights.safetensors, tensor: matrix}
nodes:
  total: {op: reduce_sum, inputs: [scaled], attributes: {axes: [1], keepdims: false}}
  product: {op: matmul, inputs: [x, w]}
  scaled: {op: multiply, inputs: [product, half]}
  normal: {op: layer_norm, inputs: {x: x, beta: shift}}
  head: {onnx: head.onnxtxt, inputs: {a: x}, outputs: {b: negated}}
  euros: {op: rescale, inputs: cents, outputs: [whole], attributes: {scale: 1}}
outputs: {y: total, normal: normal, negated: negated, whole: whole}
dims: {batch: 1..64}
assume: [x >= -4]
require: ["deterministic(y)"]
waive: {float-overflow@product: the weights are small}
