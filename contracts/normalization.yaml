format: 1
operators:
  layer_norm:
    equation: >-
      y = (x - mean(x)) / sqrt(variance(x) + epsilon)·gamma + beta, over all axes from axis on.
      In i64, which ignores epsilon: d = x - floor(sum(x) / n), deviation = isqrt(floor(sum(d²) / n)),
      y = floor(floor(d·scale(x) / max(deviation, 1))·gamma / scale(gamma)) + beta
    axes: {global: "axes_from(x, axis)"}
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate:
          ulp: 1
          absolute: >-
            (max(abs(gamma)) if given(gamma) else 1) * sqrt(size(x, axes_from(x, axis)))
            * 2**-22 * (3 + (max(abs(x)) + 1e-15) / sqrt(epsilon))
          evidence: derived
      - dtypes: i64
        deterministic: derived
        approximate:
          absolute: >-
            1 + (max(abs(gamma / scale(gamma))) if given(gamma) else 1)
            * (1 + 6 * scale(x) * sqrt(size(x, axes_from(x, axis)))
            / (1 + sqrt(mean((x - mean(x, axes_from(x, axis), True))**2, axes_from(x, axis), True))))
          slope: >-  # |a/|a| - b/|b|| <= 2·|a - b| / |a|
            2 * (max(abs(gamma / scale(gamma))) if given(gamma) else 1) * scale(x) * sqrt(size(x, axes_from(x, axis)))
            / sqrt(mean((x - mean(x, axes_from(x, axis), True))**2, axes_from(x, axis), True))
          evidence: derived
  rms_norm:
    equation: y = x / sqrt(mean(x²) + epsilon)·gamma, over all axes from axis on
    axes: {global: "axes_from(x, axis)"}
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate:
          ulp: 7
          absolute: (abs(y) + (max(abs(gamma)) if given(gamma) else 1)) / epsilon * (1 + epsilon) * 1e-45
          evidence: derived
      - dtypes: i64
        deterministic: derived
        approximate:
          absolute: >-
            (1 + 7e-9 * scale(y) * sqrt((size(x, axes_from(x, axis)) + 1)**3))
            * (max(abs(gamma / scale(gamma))) if given(gamma) else 1) + (1 if given(gamma) else 0)
          slope: >-  # as that of layer_norm
            2 * (max(abs(gamma / scale(gamma))) if given(gamma) else 1) * scale(x) * sqrt(size(x, axes_from(x, axis)))
            / sqrt(mean(x**2, axes_from(x, axis), True) + epsilon * scale(x) * scale(x))
          evidence: derived
  l2_normalize:
    equation: y = x / max(sqrt(sum(x²)), epsilon), along axis
    axes: {global: axis}
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {ulp: 4, absolute: "size(x, axis) * (1e-45 / epsilon**2) + 2**-44", evidence: derived}
        facts:
          - {that: -1 <= y <= 1, evidence: derived}
          - {that: "norm(y, axis) <= 1.000001 + size(x, axis) * 1e-15", evidence: derived}
