format: 1
operators:
  log1p:
    equation: y = log(1 + x), for x > -1
    axes: pointwise
    provides: &elementary
      - {dtypes: f32, deterministic: derived, approximate: {ulp: 0.51, evidence: derived}}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 8, evidence: derived}}
  expm1: {equation: y = exp(x) - 1, axes: pointwise, provides: *elementary}
  silu:
    equation: y = x · sigmoid(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 8, absolute: abs(x) * 5.3e-45, evidence: derived}
        facts: [{that: y >= -0.2785, evidence: derived}]
