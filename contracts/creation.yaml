format: 1
operators:
  fill:
    equation: y = a tensor of `shape` that holds `value` everywhere
    axes: {global: all}
    typed_by: value
    provides: [{dtypes: any, deterministic: axiom, exact: axiom}]
  arange:
    equation: y[i] = start + i · step, for 0 <= i < ceil((limit - start) / step)
    axes: {global: all}
    provides:
      - {dtypes: [i8, i16, i32, i64, u8, u16, u32], deterministic: axiom, exact: axiom}
      - dtypes: float
        deterministic: axiom
        approximate: {ulp: 0.5, absolute: 4.5e-16 * (abs(start) + abs(limit)), evidence: derived}
