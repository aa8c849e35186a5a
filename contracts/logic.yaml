format: 1
operators:
  equal:
    equation: y = (a == b)
    axes: pointwise
    provides: &any [{dtypes: any, deterministic: axiom, exact: axiom}]
  less:
    equation: y = (a < b)
    axes: pointwise
    provides: &numbers [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  less_equal: {equation: y = (a <= b), axes: pointwise, provides: *numbers}
  greater: {equation: y = (a > b), axes: pointwise, provides: *numbers}
  greater_equal: {equation: y = (a >= b), axes: pointwise, provides: *numbers}
  logical_and:
    equation: y = a and b
    axes: pointwise
    provides: &bool [{dtypes: bool, deterministic: axiom, exact: axiom}]
  logical_or: {equation: y = a or b, axes: pointwise, provides: *bool}
  logical_xor: {equation: y = (a != b), axes: pointwise, provides: *bool}
  logical_not: {equation: y = not x, axes: pointwise, provides: *bool}
  is_nan:
    equation: y = (x is NaN)
    axes: pointwise
    provides: &floats [{dtypes: float, deterministic: axiom, exact: axiom}]
  is_inf: {equation: y = (x is an infinity of a chosen sign), axes: pointwise, provides: *floats}
  where: {equation: y = a if condition else b, axes: pointwise, typed_by: a, provides: *any}
