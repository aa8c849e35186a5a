format: 1
operators:
  conv_transpose:
    equation: y[n, m, p · stride + k · dilation - pad] = bias[m] + Σ x[n, c, p] · weight[c, m, k], over m's group
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:  # matmul's bound, for one output's chain
          ulp: 0.5
          absolute: (size(weight) // size(weight, 1) + 1)**2 * (max(abs(x)) * max(abs(weight)) * 6e-8 + 1.5e-45)
          evidence: derived
      - {dtypes: i64, deterministic: axiom, exact: axiom}
  max_unpool:
    equation: y = 0, but x at the row-major `indices` into all of y; of several at one place, the last stays
    axes: {global: all}
    provides: [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  fold:
    equation: y[n, c, p · stride + k · dilation - pad] = Σ x[n, (c, k), p], as ONNX's Col2Im
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 0.5, absolute: "size(x, 1) * sum(abs(x)) * 2.3e-16", evidence: derived}
      - {dtypes: integer, deterministic: axiom, exact: axiom}
