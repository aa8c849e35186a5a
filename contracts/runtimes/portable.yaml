# Wide enough for the CPU kernels of ONNX Runtime and OpenVINO. docs/runtimes.md explains each key, and
# `opplanner conform --runtime portable --against onnxruntime` tries to falsify this file.
format: 1
runtime: portable
freedoms:
  - approximate-functions
  - function-bodies
  - flush-subnormals
  - f32-accumulators
  - any-order
  - reciprocal-division
  - extra-precision
  - folded-constants
  - lost-nan

# Each is at least twice the worst that a sweep has seen on either runtime.
functions:
  exp: {relative: 1.0e-6, absolute: 3.0e-38, min: 0, overflow: 2.3e+38}  # OpenVINO's is infinite from 88.377
  log: {relative: 1.0e-6, absolute: 2.0e-7}
  tanh: {relative: 1.0e-6, absolute: 2.0e-7}  # ONNX Runtime's passes 1 between 8.1 and 9
  erf: {relative: 1.0e-6, absolute: 1.5e-6}
  sigmoid: {relative: 1.0e-6, absolute: 4.0e-7, min: 0}  # ONNX Runtime's is 0 below about -16
  sin: {relative: 1.0e-6, absolute: 2.0e-7}
  cos: {relative: 1.0e-6, absolute: 2.0e-7}
  atan: {relative: 1.0e-6, absolute: 2.0e-7}
  pow: {relative: 5.0e-7, absolute: 3.0e-38, overflow: 3.4e+38}  # relative grows with the exponent
  expm1: {relative: 1.0e-6, absolute: 1.0e-6, overflow: 2.3e+38}  # ONNX has only exp(x) - 1
  log1p: {relative: 1.0e-6, absolute: 4.0e-7}  # and log(1 + x)

# How far a fused operator may be from what its definition gives with the freedoms above. One that is not
# listed may give anything, as local_response_norm does: ONNX Runtime slides its window by subtracting.
operators:
  acos: {}
  acosh: {}
  asin: {}
  asinh: {}
  atan2: {}
  atanh: {}
  average_pool: {}
  batch_norm: {}
  conv: {}
  conv_transpose: {}
  cosh: {}
  cumprod: {}
  dequantize: {}
  divide: {}  # it has a second quotient where an arctangent takes its limit
  einsum: {}
  gelu: {relative: 1.0e-6, absolute: 4.0e-6, min: -0.171, overflow: 1.7e+38}
  gemm: {}
  global_average_pool: {}
  global_lp_pool: {}
  group_norm: {without: [groups]}  # ONNX Runtime's GroupNormalization takes mean(x²) − mean(x)²
  l2_normalize: {}
  layer_norm: {}
  layer_statistics: {}
  log_softmax: {}
  lp_normalize: {range_only: true}  # OpenVINO adds an epsilon under the root
  lp_pool: {}
  masked_mean_pool: {}
  matmul: {}
  mean_all: {}
  narrow_float: {}
  power: {}
  power_of_two: {}
  quantize: {}
  quantize_by_range: {range_only: true}  # OpenVINO's scale for all zeros is 0
  quantize_float: {}
  reduce_l2: {}
  reduce_log_sum: {}
  reduce_log_sum_exp: {}
  reduce_mean: {}
  reduce_sum_square: {}
  reduce_variance: {}
  rms_norm: {}
  rsqrt: {}
  scatter_elements: {}
  scatter_nd: {}
  silu: {}
  sinh: {}
  softmax: {}
  softplus: {relative: 1.0e-6, absolute: 2.0e-5}  # OpenVINO adds 1 before the logarithm, and can go below 0
  tan: {}
  # They have gates of their own. A GRU is left out: a gate that passes 1 lets its state creep outwards.
  lstm: &recurrent {relative: 1.0e-3, absolute: 1.0e-5, range_only: true}
  rnn: *recurrent
  # 8.48 deviations. The polar method of C++'s libraries cannot pass 8.2 in f32.
  random_normal: {relative: 0.125, range_only: true, without: [mean]}
  # Their coordinates or sines are computed in f32, so weights move and a tie may pick the other neighbour.
  deform_conv: &resampled {relative: 1.0e-3, range_only: true}
  dft: *resampled
  grid_sample: *resampled
  resize: *resampled
  roi_align: *resampled
  stft: *resampled
