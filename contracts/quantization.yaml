format: 1
operators:
  quantize:
    equation: y = x / step + zero_point, rounded and saturated; for the tensor, along `axis`, or in blocks
    axes: {global: axis}
    provides:
      - dtypes: [f32, i32]
        deterministic: axiom
        approximate:  # a half `precision` rounds x, the step and the quotient to that type
          absolute: inf if given(precision) else 0.52
          evidence: derived
  quantize_float:
    equation: y = narrow_float(x / step + zero_point); for the tensor, along `axis`, or in blocks
    axes: {global: axis}
    provides:
      - dtypes: [f32, i32]
        deterministic: axiom
        approximate:  # a rounded quotient may go to the next number, and the coarsest format has 0, 0.5, 1, 1.5, 2, 3, 4, 6
          absolute: inf if given(precision) or given(zero_point) else abs(y) * 0.51 + 0.51
          evidence: derived
  dequantize:
    equation: y = (x - zero_point) · step; for the tensor, along `axis`, or in blocks
    axes: {global: axis}
    provides:
      - {dtypes: [i8, u8, i16, u16, i32], deterministic: axiom, approximate: {ulp: 2, evidence: derived}}
  quantize_by_range:
    equation: quantize(x) to u8, with the step and zero point that spread the range of x and 0 over 0..255
    axes: {global: all}
    provides: [{dtypes: f32, deterministic: axiom, approximate: {ulp: 2, absolute: 1.51, evidence: tested}}]
  quantized_matmul:
    equation: y = (a - a_zero_point) @ (b - b_zero_point), in i32
    axes: {global: "-1"}
    provides: [{dtypes: [i8, u8], deterministic: axiom, exact: axiom}]
  quantized_conv:
    equation: y = conv(x - x_zero_point, weight - weight_zero_point), in i32
    axes: {global: all}
    provides: [{dtypes: [i8, u8], deterministic: axiom, exact: axiom}]
