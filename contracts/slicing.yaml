format: 1
operators:
  slice:
    equation: y = x[start:end:step] along each of `axes`, with start and end clamped to the axis
    axes: {global: all}
    provides: &moved [{dtypes: any, deterministic: axiom, exact: axiom}]
  concat: {equation: y = the inputs joined along `axis`, axes: {global: axis}, provides: *moved}
  split:
    equation: x cut along `axis` into `parts` of the given `sizes`, or equal ones; with `uneven` the last may be shorter
    axes: {global: axis}
    provides: *moved
  pad:
    equation: y = x with `pads` (each axis's start, then each axis's end) added by `mode`; a negative one cuts
    axes: {global: all}
    provides: *moved
