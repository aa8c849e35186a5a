format: 1
operators:
  batch_norm:
    equation: y = (x - mean) / √(variance + epsilon) · gamma + beta, each given for every channel on axis 1
    axes: pointwise
    provides:
      - dtypes: float
        deterministic: axiom
        approximate:  # six roundings before the last; the constant term covers underflow
          ulp: 0.5
          absolute: >-
            (max(abs(x)) + max(abs(mean)) + 1) * (max(abs(gamma) / sqrt(variance + epsilon)) * 4e-7 + 1.5e-45)
          evidence: derived
  group_norm:
    equation: y = layer_norm of each of `groups` groups of channels (by default each channel) · gamma + beta
    axes: {global: "axes_from(x, 1)"}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:  # layer_norm's bound, for a group that takes in a whole item of the batch
          ulp: 1
          absolute: >-
            max(abs(gamma)) * sqrt(size(x, axes_from(x, 1))) * 2**-22 * (3 + (max(abs(x)) + 1e-15) / sqrt(epsilon))
          evidence: derived
  layer_statistics:
    equation: the mean, and 1 / √(variance + epsilon), over the axes from `axis` on, in f32
    axes: {global: "axes_from(x, axis)"}
    provides:
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 8, absolute: max(abs(x)) * 1.2e-7 * (1 + 1 / epsilon), evidence: tested}
