format: 1
operators:
  scatter_elements:
    equation: >-
      y = x, and then y[.., indices[.., j, ..], ..] takes updates[.., j, ..] for each j along `axis` in turn;
      a `reduction` combines the two, and the mean of integers is floored
    axes: {global: axis}
    provides: &combined
      - dtypes: float
        deterministic: derived
        approximate:  # one chain in f64, rounded once
          ulp: 0.5
          absolute: >-
            (size(updates) + 2) * 2.3e-16 * (abs(y) if reduction == 'mul' else abs(x) + sum(abs(updates)))
            + (abs(x) + 1) * 1e-300
          evidence: tested
      - {dtypes: [integer, bool], deterministic: axiom, exact: axiom}
  scatter_nd:
    equation: >-
      y = x, and then y[*indices[j]] takes updates[j] for each j in row-major order;
      a `reduction` combines the two, and the mean of integers is floored
    axes: {global: all}
    provides: *combined
  update_cache:
    equation: y = cache, but y[b, .., starts[b] + j, ..] = update[b, .., j, ..] along `axis`, wrapping round if `circular`
    axes: {global: axis}
    requires:
      - that: circular or 0 <= starts <= size(cache, axis) - size(update, axis)
        code: index-out-of-range
        message: An update of shape $update must lie inside the cache $cache
        fix: Keep each start from 0 to the length of the cache less that of the update.
    provides: [{dtypes: any, deterministic: axiom, exact: axiom}]
