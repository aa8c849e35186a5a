format: 1
operators:
  share:
    equation: y = x / sum(x), along axis
    axes: {global: axis}
    typed_by: x
    requires:
      - {that: x >= 1, code: too-small, message: "x, of shape $x, must be at least 1", fix: Clip it.}
    provides:
      - dtypes: [f32]
        deterministic: derived
        approximate: {ulp: 2, absolute: size(x) * 1e-45, evidence: tested}
        facts: [{that: 0 <= y <= 1, evidence: derived}]
