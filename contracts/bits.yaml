format: 1
operators:
  bitwise_and:
    equation: y = a & b
    axes: pointwise
    provides: &exact [{dtypes: integer, deterministic: axiom, exact: axiom}]
  bitwise_or: {equation: y = a | b, axes: pointwise, provides: *exact}
  bitwise_xor: {equation: y = a ^ b, axes: pointwise, provides: *exact}
  bitwise_not: {equation: y = ~x, axes: pointwise, provides: *exact}
  shift_left:
    equation: y = x << amount, less the bits that leave; 0 for an amount that is negative or the whole width
    axes: pointwise
    provides: *exact
  shift_right:
    equation: y = x >> amount, filled with the sign; only the fill for an amount that is negative or the whole width
    axes: pointwise
    provides: *exact
  bit_cast:
    equation: y = the bits of x, read as `to`; every NaN is the canonical one, and a bool is true unless its byte is 0
    axes: pointwise
    provides: [{dtypes: any, deterministic: axiom, exact: derived}]
