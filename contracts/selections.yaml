format: 1
operators:
  nonzero:
    equation: y[a, j] = the index along axis a of the j-th element of x that is not 0, in row-major order
    axes: {global: all}
    provides: &exact [{dtypes: any, deterministic: axiom, exact: axiom}]
  compress:
    equation: y = the slices of x along `axis`, or else its elements, at which the condition is true
    axes: {global: all}
    provides: *exact
  unique:
    equation: >-
      y = (the distinct slices of x along `axis`, or else its distinct elements, rising or as they first appear;
      where each first appears; which of them each slice of x is; how often each appears). Each NaN is distinct
    axes: {global: all}
    provides: *exact
  non_max_suppression:
    equation: >-
      y = (image, class, box) of up to `most` boxes of each class with a score above `least`, best first, none of
      which has an intersection over union above `overlap` with one before it
    axes: {global: all}
    provides:
      # A rounding may move an overlap across its limit.
      - {dtypes: [f32, f64], deterministic: derived, approximate: {absolute: inf, evidence: derived}}
