format: 1
operators:
  random_uniform:
    equation: y = low + (high - low)·u, of the shape of like, where u in [0, 1) follows from the seed and the position
    axes: {global: all}
    provides:
      - {dtypes: any, deterministic: derived, approximate: {ulp: 1, absolute: 1.0e-9, evidence: derived}}
  random_normal:
    equation: y = mean + deviation·z, of the shape of like, where z is normal and |z| <= 7.54
    axes: {global: all}
    provides:
      - {dtypes: any, deterministic: derived, approximate: {ulp: 1, absolute: 4.0e-6 * abs(deviation), evidence: derived}}
  bernoulli:
    equation: y = 1 where u < probability, else 0, with u as in random_uniform
    axes: {global: all}
    provides:
      - {dtypes: float, deterministic: derived, exact: axiom}
  multinomial:
    equation: y[b, j] = a class drawn with the probabilities softmax(logits[b]), for j < count
    axes: {global: all}
    requires:
      - that: size(logits, axis=-1) >= 1
        code: empty-reduction
        message: The logits, of shape $logits, must have at least one class
        fix: Pass logits that are not empty, and declare their sizes from 1.
    provides:
      # A rounding may move the border between two classes across a draw.
      - {dtypes: [f32, f64], deterministic: derived, approximate: {absolute: inf, evidence: derived}}
