format: 1
operators:
  lookup:
    equation: y = gather(table, indices, axis), where no index counts from the back
    axes: {global: axis}
    requires:
      - that: indices >= 0
        code: index-out-of-range
        message: No index may be negative
        fix: Declare the indices' range with --range, or clip them.
    provides: [{dtypes: any, deterministic: axiom, exact: axiom}]
  append_to_cache:
    equation: >-
      y[b, h] = the first starts[b] rows of past[b, h], then new[b, h], then zeros;
      as long as `length` or as past, whichever is longer
    axes: {global: all}
    requires:
      - that: rank(past) == 4 and rank(new) == 4
        code: shape-mismatch
        message: $past and $new must have the axes [batch, heads, sequence, width]
        fix: Reshape them.
        essential: true
      - that: 0 <= starts <= size(past, 2)
        code: index-out-of-range
        message: Each row's new tokens must start inside its cache, $past
        fix: Count in each row's length all its new tokens, and no more old ones than the cache holds.
      - that: starts + size(new, 2) <= maximum(length, size(past, 2))
        code: index-out-of-range
        message: Each row's new tokens must end inside the total length
        fix: Give a total length that is at least that of the longest row.
    provides: [{dtypes: float, deterministic: axiom, exact: axiom}]
  walk_trees:
    equation: >-
      y[row, tree] = the node that `depth` steps reach from roots[tree]. From node n, with v = x[row, features[n]],
      a step goes to children[n, 0] if lower[n] <= v <= upper[n], to children[n, -1] if v is NaN, and else to
      children[n, 1]. A leaf is its own child
    axes: {global: "1"}
    requires:
      - that: rank(x) == 2 and rank(roots) == 1 and rank(features) == 1 and rank(children) == 2 and rank(upper) == 1
        code: shape-mismatch
        message: x, $x, and children, $children, must be matrices, and the other inputs vectors
        fix: Give x as [rows, features].
        essential: true
    provides: [{dtypes: [f32, f64, i64], deterministic: axiom, exact: axiom}]
