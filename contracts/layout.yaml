format: 1
operators:
  identity:
    equation: y = x
    axes: pointwise
    provides: &moved [{dtypes: any, deterministic: axiom, exact: axiom}]
  dropout: {equation: "y = x, as at inference, and a mask that is true everywhere", axes: pointwise, provides: *moved}
  reshape:
    equation: y = x in row-major order, in `shape`; -1 takes what is left, and 0 copies a size unless `allow_zero`
    <<: &rearranged {axes: {global: all}, provides: *moved}
  flatten: {equation: "y = x as a matrix, whose columns are the axes from `axis` on", <<: *rearranged}
  squeeze: {equation: "y = x without `axes`, by default all those of size 1", <<: *rearranged}
  unsqueeze: {equation: y = x with new `axes` of size 1, <<: *rearranged}
  transpose: {equation: "axis i of y = axis perm[i] of x; by default the axes are reversed", <<: *rearranged}
  expand: {equation: y = x broadcast against `shape`, <<: *rearranged}
  tile: {equation: "y = x repeated repeats[i] times along each axis i", <<: *rearranged}
  shape_of: {equation: "y = the sizes of x, from axis `start` up to `end`", <<: *rearranged}
  size_of: {equation: y = the number of elements of x, <<: *rearranged}
