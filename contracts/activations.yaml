format: 1
operators:
  relu:
    equation: y = max(x, 0)
    axes: pointwise
    provides:
      - {dtypes: [f32, f64, integer], deterministic: axiom, exact: axiom}
  sigmoid:
    equation: y = 1 / (1 + exp(-x))
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 3.75, evidence: exhaustive}
        facts: [{that: 0 <= y <= 1, evidence: exhaustive}]
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0.71, slope: 0.25, evidence: derived}
        facts:
          - {that: 0 <= y <= 1000000, evidence: derived}
          - {that: y >= 1e6 / (1 + exp(x / -scale(x))) - 0.71, evidence: derived}
          - {that: y <= 1e6 / (1 + exp(x / -scale(x))) + 0.71, evidence: derived}
  tanh:
    equation: y = tanh(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 2.6, evidence: exhaustive}
        facts: [{that: -1 <= y <= 1, evidence: exhaustive}]
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0.91, slope: 1, evidence: derived}
        facts:
          - {that: -1000000 <= y <= 1000000, evidence: derived}
          - {that: y >= 2e6 / (1 + exp(x / scale(x) * -2)) - 1e6 - 0.91, evidence: derived}
          - {that: y <= 2e6 / (1 + exp(x / scale(x) * -2)) - 1e6 + 0.91, evidence: derived}
  gelu:
    equation: >-
      y = x·(1 + tanh(sqrt(2/π)·(x + 0.044715·x³))) / 2, or x·(1 + erf(x / sqrt(2))) / 2 with approximate: none
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 1.2, absolute: 1.5e-7, slope: 1.13, evidence: exhaustive}
        facts: [{that: y >= -0.17005, evidence: exhaustive}]
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0.92, slope: 1.13, evidence: derived}
        facts: [{that: y >= -170042, evidence: derived}]
  exp:
    equation: y = exp(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 2, evidence: exhaustive}
        facts: [{that: y >= 0, evidence: exhaustive}]
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 3, evidence: derived}}
  log:
    equation: y = log(x)
    axes: pointwise
    provides:
      - {dtypes: f32, deterministic: derived, approximate: {ulp: 1, evidence: exhaustive}}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 4, evidence: derived}}
  erf:
    equation: y = erf(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 3.1, evidence: exhaustive}
        facts: [{that: -1 <= y <= 1, evidence: exhaustive}]
  softplus:
    equation: y = log(1 + exp(x))
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 3, slope: 1, evidence: exhaustive}
        facts: [{that: y >= 0, evidence: exhaustive}]
  softmax:
    equation: y = exp(x - max(x)) / sum(exp(x - max(x))), along axis
    axes: {global: axis}
    requires:
      - that: size(x, axis) <= 2000000
        dtypes: i64
        code: limit-exceeded
        message: A row of an i64 softmax must have at most 2,000,000 elements, and x is $x
        fix: Narrow the size of that axis with --dim, or use f32.
        essential: true
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {absolute: 3.0e-6, evidence: derived}
        facts:
          - {that: 0 <= y <= 1, evidence: derived}
          - {that: "size(x, axis) == 0 or abs(sum(y, axis) - 1) <= 3e-7", evidence: derived}
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 1.6, slope: 0.5, evidence: derived}
        facts:
          - {that: 0 <= y <= 1000000, evidence: derived}
          - {that: "size(x, axis) == 0 or sum(y, axis) == 1000000", evidence: derived}
  log_softmax:
    equation: y = x - max(x) - log(sum(exp(x - max(x)))), along axis
    axes: {global: axis}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 3, absolute: 2.5e-6, slope: 2, evidence: derived}
        facts: &nonpositive [{that: y <= 0, evidence: derived}]
      - dtypes: f64
        deterministic: derived
        approximate: {ulp: 12, absolute: 1.0e-13, slope: 2, evidence: derived}
        facts: *nonpositive
