format: 1
operators:
  add:
    equation: y = a + b
    axes: pointwise
    provides:
      - {dtypes: float, deterministic: axiom, approximate: {ulp: 0.5, evidence: axiom}}
      - {dtypes: integer, deterministic: axiom, exact: axiom}
