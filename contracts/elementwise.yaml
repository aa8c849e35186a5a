format: 1
operators:
  add:
    equation: y = a + b
    axes: pointwise
    provides: &rounded
      - &rounded_once {dtypes: float, deterministic: axiom, approximate: {ulp: 0.5, evidence: axiom}}
      - &exact_integers {dtypes: integer, deterministic: axiom, exact: axiom}
  subtract: {equation: y = a - b, axes: pointwise, provides: *rounded}
  multiply: {equation: "y = a · b; the scales multiply", axes: pointwise, provides: *rounded}
  divide:
    equation: y = a / b; integers without a scale truncate, and a fixed-point result has the scale of a
    axes: pointwise
    provides:
      - *rounded_once
      - {<<: *exact_integers, dtypes: [i8, i16, i32, u8, u16, u32, u64]}
      - dtypes: i64
        deterministic: axiom
        approximate: {absolute: 0 if scale(a) == 1 and scale(b) == 1 else 1, evidence: axiom}
  remainder:
    equation: y = a - floor(a / b) · b, or with `truncate` a - trunc(a / b) · b
    axes: pointwise
    provides: [{<<: *rounded_once, dtypes: f32}, *exact_integers]
  negate:
    equation: y = -x
    axes: pointwise
    provides: &exact [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  abs: {equation: y = |x|, axes: pointwise, provides: *exact}
  sign: {equation: "y = -1, 0 or 1, as x is below, at or above 0", axes: pointwise, provides: *exact}
  floor:
    equation: y = the greatest integer <= x
    axes: pointwise
    provides: &exact_floats [{dtypes: float, deterministic: axiom, exact: axiom}]
  ceil: {equation: y = the least integer >= x, axes: pointwise, provides: *exact_floats}
  round: {equation: "y = the integer nearest x, ties to even", axes: pointwise, provides: *exact_floats}
  sin:
    equation: y = sin(x)
    axes: pointwise
    provides: &elementary
      - {dtypes: f32, deterministic: derived, approximate: {ulp: 4, evidence: exhaustive}}
      - dtypes: i64
        deterministic: derived
        approximate: {absolute: 0.5 + 2.4e-9 * scale(y), slope: 1, evidence: derived}
  cos: {equation: y = cos(x), axes: pointwise, provides: *elementary}
  minimum: {equation: "y = the least of the inputs; NaN wins", axes: pointwise, provides: *exact}
  maximum: {equation: "y = the greatest of the inputs; NaN wins", axes: pointwise, provides: *exact}
  clip: {equation: "y = min(max(x, lo), hi); an absent bound does nothing", axes: pointwise, provides: *exact}
