format: 1
operators:
  unpack:
    equation: y = the numbers of `bits` bits in each byte along the last axis, lowest first; as u8, or i8 if `signed`
    axes: {global: "-1"}
    provides: [{dtypes: u8, deterministic: axiom, exact: axiom}]
  narrow_integer:
    equation: y = x as an integer of `bits` bits, held in u8, or in i8 if `signed`. Unchecked, it wraps
    axes: pointwise
    requires:
      - that: (-2**(bits - 1) if signed else 0) <= x <= (2**(bits - 1) if signed else 2**bits) - 1
        code: cast-out-of-range
        message: The value must fit an integer of $bits bits
        fix: Clip it first, or narrow the inputs' ranges.
    provides: [{dtypes: i64, deterministic: axiom, exact: axiom}]
  narrow_float:
    equation: >-
      y = the number of that `format` which is nearest to x, ties to even, held in f32. Past the largest it is the
      largest; without `saturate` it overflows, to infinity in float8_e5m2 and to NaN in the other 8-bit formats
    axes: pointwise
    provides: &rounded [{dtypes: float, deterministic: axiom, exact: derived}]
  power_of_two:
    equation: >-
      y = |x| rounded to a power of two from 2^-127 to 2^127 (float8_e8m0), held in f32.
      Without `saturate`, a larger one overflows to NaN
    axes: pointwise
    provides: *rounded
