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
        approximate: {absolute: 0.71 if scale(y) >= 1000000 else 0.5 + 0.71e-6 * scale(y), slope: 0.25, evidence: derived}
        facts:
          - {that: 0 <= y <= scale(y), evidence: derived}
          - that: y >= scale(y) / (1 + exp(x / -scale(x))) - (0.71 if scale(y) >= 1000000 else 0.5 + 0.71e-6 * scale(y))
            evidence: derived
          - that: y <= scale(y) / (1 + exp(x / -scale(x))) + (0.71 if scale(y) >= 1000000 else 0.5 + 0.71e-6 * scale(y))
            evidence: derived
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
        approximate: {absolute: 0.91 if scale(y) >= 1000000 else 0.5 + 0.91e-6 * scale(y), slope: 1, evidence: derived}
        facts:
          - {that: -scale(y) <= y <= scale(y), evidence: derived}
          - that: >-
              y >= 2 * scale(y) / (1 + exp(x / scale(x) * -2)) - scale(y)
              - (0.91 if scale(y) >= 1000000 else 0.5 + 0.91e-6 * scale(y))
            evidence: derived
          - that: >-
              y <= 2 * scale(y) / (1 + exp(x / scale(x) * -2)) - scale(y)
              + (0.91 if scale(y) >= 1000000 else 0.5 + 0.91e-6 * scale(y))
            evidence: derived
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
        approximate: {absolute: 0.92 if scale(y) >= 1000000 else 0.5 + 0.92e-6 * scale(y), slope: 1.13, evidence: derived}
        facts: [{that: y >= -170042 * scale(y) // 1000000, evidence: derived}]
  exp:
    equation: y = exp(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 2, evidence: exhaustive}
        facts: [{that: y >= 0, evidence: exhaustive}]
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 3, evidence: derived}}
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 1.01 + 2e-7 * abs(y), slope: .inf, evidence: derived}
        facts: [{that: y <= scale(y) * exp(x / scale(x)) * 1.0000003 + 1.02, evidence: derived}]
  log:
    equation: y = log(x)
    axes: pointwise
    requires:
      - that: x >= 1
        dtypes: i64
        code: invalid-domain
        message: The operand of log must be above 0
        fix: Narrow the range, or apply maximum first.
    provides:
      - {dtypes: f32, deterministic: derived, approximate: {ulp: 1, evidence: exhaustive}}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 4, evidence: derived}}
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0.5 + 1.3e-7 * scale(y), slope: .inf, evidence: derived}
  erf:
    equation: y = erf(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 3.1, evidence: exhaustive}
        facts: [{that: -1 <= y <= 1, evidence: exhaustive}]
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 1.0 if scale(y) >= 1000000 else 0.5 + 1.0e-6 * scale(y), slope: 1.13, evidence: derived}
        facts: [{that: -scale(y) <= y <= scale(y), evidence: derived}]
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
        approximate:
          absolute: >-
            1.6 if scale(y) == 1000000 else
            1 + (1.6e-6 if scale(y) < 1000000 else 2.6e-13 * (size(x, axis) + 6)) * scale(y)
          slope: 0.5
          evidence: derived
        facts:
          - {that: 0 <= y <= scale(y), evidence: derived}
          - {that: "size(x, axis) == 0 or sum(y, axis) == scale(y)", evidence: derived}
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
