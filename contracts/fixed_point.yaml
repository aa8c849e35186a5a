format: 1
operators:
  rescale:
    equation: y = x, stored at the new scale and rounded half to even
    axes: pointwise
    provides:
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0 if scale % scale(x) == 0 else 0.5, slope: 1, evidence: derived}
        facts:
          # The second term covers the f64 steps in which the fact itself is evaluated.
          - {that: y >= x / scale(x) * scale - abs(x / scale(x) * scale) * 2e-15 - 0.501, evidence: derived}
          - {that: y <= x / scale(x) * scale + abs(x / scale(x) * scale) * 2e-15 + 0.501, evidence: derived}
  wide_matmul:
    equation: y = a @ b, summed in 128 bits and then rounded down to the scale
    axes: {global: all}
    provides:
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 1, slope: .inf, evidence: derived}
