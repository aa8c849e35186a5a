format: 1
operators:
  gather:
    equation: y[.., j, ..] = x[.., indices[j], ..] along `axis`; a negative index counts from the end
    axes: {global: axis}
    provides: &moved [{dtypes: any, deterministic: axiom, exact: axiom}]
  gather_elements:
    equation: y[.., i, j, k, ..] = x[.., i, indices[.., i, j, k, ..], k, ..], with j along `axis`
    axes: {global: axis}
    provides: *moved
  gather_nd:
    equation: y[b, j] = x[b, *indices[b, j]], where b runs over the first `batch_dims` axes
    axes: {global: all}
    provides: *moved
  triangle:
    equation: y[.., i, j] = x[.., i, j] where j - i >= offset (<= unless `upper`), else 0
    axes: {global: "[-2, -1]"}
    provides: *moved
