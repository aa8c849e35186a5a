format: 1
operators:
  tan:
    equation: y = tan(x)
    axes: pointwise
    provides: [{dtypes: f32, deterministic: derived, approximate: {ulp: 2.6, evidence: derived}}]
  atan:
    equation: y = atan(x)
    axes: pointwise
    provides:
      - &rounded_once {dtypes: f32, deterministic: derived, approximate: {ulp: 0.51, evidence: derived}}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 8, evidence: derived}}
  asin: {equation: "y = asin(x), for -1 <= x <= 1", axes: pointwise, provides: [*rounded_once]}
  acos: {equation: "y = acos(x), for -1 <= x <= 1", axes: pointwise, provides: [*rounded_once]}
  atan2:
    equation: y = the angle of the point (b, a), from -π to π, with the special cases of C's atan2(a, b)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.51, evidence: derived}
        facts: [{that: -3.1415928 <= y <= 3.1415928, evidence: derived}]
  sinh: {equation: y = sinh(x), axes: pointwise, provides: [*rounded_once]}
  cosh:
    equation: y = cosh(x)
    axes: pointwise
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.51, evidence: derived}
        facts: [{that: y >= 1, evidence: derived}]
  asinh:
    equation: y = asinh(x)
    axes: pointwise
    provides: [{dtypes: f32, deterministic: derived, approximate: {ulp: 1, evidence: derived}}]
  acosh: {equation: "y = acosh(x), for x >= 1", axes: pointwise, provides: [*rounded_once]}
  atanh: {equation: "y = atanh(x), for -1 < x < 1", axes: pointwise, provides: [*rounded_once]}
