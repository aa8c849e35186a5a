format: 1
operators:
  cast:
    equation: y = x in the dtype `to`; truncated toward 0 for an integer, and x != 0 for bool
    axes: pointwise
    provides: &converted
      - {dtypes: bool, deterministic: axiom, exact: axiom}
      # A half type is reached through f32, and a scaled integer is divided in f64.
      - {dtypes: [integer, f16, bf16, f32, f64], deterministic: axiom, approximate: {ulp: 2, evidence: derived}}
  cast_like: {equation: "y = cast(x, the dtype of `like`)", axes: pointwise, provides: *converted}
