format: 1
operators:
  rescale:
    equation: y = x, stored at the new scale and rounded half to even
    axes: pointwise
    provides:
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0 if scale % scale(x) == 0 else 0.5, slope: 1, evidence: derived}
