format: 1
operators:
  rnn:
    equation: h = f(x[t] @ wᵀ + h @ rᵀ + biases) for each step t; y = (h of every step, the last h)
    axes: {global: all}
    requires: &lengths
      - that: 0 <= lengths <= size(x, axis=batch_first + 0)
        code: index-out-of-range
        message: Each length must lie between 0 and the number of steps of x, of shape $x
        fix: Pass lengths that the padded sequences can hold.
    provides: &unbounded
      # No bound is claimed: each step may magnify the errors of those before it.
      - {dtypes: f32, deterministic: derived, approximate: {absolute: inf, evidence: derived}}
  gru:
    equation: >-
      z, s = f(x[t] @ wᵀ + h @ rᵀ + biases), n = g(x[t] @ wᵀ + (s·h) @ rᵀ + biases), h = (1 - z)·n + z·h,
      each with its third of the weights; y = (h of every step, the last h)
    axes: {global: all}
    requires: *lengths
    provides: *unbounded
  lstm:
    equation: >-
      i, o, k, n = x[t] @ wᵀ + h @ rᵀ + biases (+ peepholes·c), c = f(k)·c + f(i)·g(n), h = f(o)·tanh(c);
      y = (h of every step, the last h, the last c)
    axes: {global: all}
    requires: *lengths
    provides: *unbounded
