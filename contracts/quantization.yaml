format: 1
operators:
  quantize:
    equation: y = round(x / step) + zero_point, saturated to its dtype; for the tensor, along `axis`, or in blocks
    axes: {global: axis}
    provides:
      # In an f32 precision. A half precision rounds x, the step and the quotient to that type.
      - {dtypes: [f16, bf16, f32, i32], deterministic: axiom, approximate: {absolute: 0.51, evidence: tested}}
  dequantize:
    equation: y = (x - zero_point) · step; for the tensor, along `axis`, or in blocks
    axes: {global: axis}
    provides:
      - {dtypes: [i8, u8, i16, u16, i32], deterministic: axiom, approximate: {ulp: 2, evidence: derived}}
  quantize_by_range:
    equation: quantize(x) to u8, with the step and zero point that spread the range of x and 0 over 0..255
    axes: {global: all}
    provides: [{dtypes: f32, deterministic: axiom, approximate: {absolute: 1.51, evidence: tested}}]
  quantized_matmul:
    equation: y = (a - a_zero_point) @ (b - b_zero_point), in i32
    axes: {global: "-1"}
    provides: [{dtypes: [i8, u8], deterministic: axiom, exact: axiom}]
