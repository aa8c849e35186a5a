format: 1
operators:
  top_k:
    equation: >-
      y = the k largest (or smallest) elements along `axis` in order, and their indices;
      the first of equal elements comes first, and NaN is the largest
    axes: {global: axis}
    provides: [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  hardmax:
    equation: y = 1 at the first greatest element along `axis`, and 0 elsewhere
    axes: {global: axis}
    provides: [{dtypes: float, deterministic: axiom, exact: axiom}]
  one_hot:
    equation: y = values[1] where the index along a new `axis` of `depth` is that in indices, and values[0] elsewhere
    axes: pointwise
    typed_by: values
    provides: &exact [{dtypes: any, deterministic: axiom, exact: axiom}]
  eye_like:
    equation: y[i, j] = 1 where j - i == offset, else 0, in the shape of x
    axes: pointwise
    provides: *exact
  reverse_sequence:
    equation: y = x, with the first lengths[b] steps of each row b in reverse order
    axes: {global: time_axis}
    requires:
      - that: 0 <= lengths <= size(x, time_axis)
        code: index-out-of-range
        message: Each length must be from 0 to the size of axis $time_axis of $x
        fix: Declare a range for the lengths, or clip them.
    provides: *exact
