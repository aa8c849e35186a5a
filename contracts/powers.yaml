format: 1
operators:
  sqrt:
    equation: y = √x
    axes: pointwise
    provides:
      - &rounded {dtypes: float, deterministic: axiom, approximate: {ulp: 0.5, evidence: axiom}}
      - {dtypes: i64, deterministic: derived, approximate: {absolute: 1, slope: .inf, evidence: derived}}
  reciprocal: {equation: y = 1 / x, axes: pointwise, provides: [*rounded]}
  rsqrt:
    equation: y = 1 / √x
    axes: pointwise
    provides: [{dtypes: float, deterministic: axiom, approximate: {ulp: 1.51, evidence: derived}}]
  square:
    equation: y = x²
    axes: pointwise
    provides:
      - {dtypes: float, deterministic: axiom, approximate: {ulp: 0.5, evidence: axiom}}
      - {dtypes: integer, deterministic: axiom, exact: axiom}
  power:
    equation: y = x ^ exponent, in the dtype of x; for integers, truncated toward 0
    axes: pointwise
    provides:
      - {dtypes: float, deterministic: derived, approximate: {ulp: 3.1, evidence: derived}}
      - {dtypes: integer, deterministic: axiom, exact: derived}
