format: 1
operators:
  conv:
    equation: y[n, m, p] = bias[m] + Σ x[n, c, p · stride + k · dilation - pad] · weight[m, c, k], over m's group
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:  # matmul's bound, for one filter's chain
          ulp: 0.5
          absolute: (size(weight) // size(weight, 0) + 1)**2 * (max(abs(x)) * max(abs(weight)) * 6e-8 + 1.5e-45)
          evidence: derived
      - {dtypes: i64, deterministic: axiom, exact: axiom}
  max_pool:
    equation: y = the greatest element of each window, and with `indices` where in x it first occurs
    axes: {global: all}
    provides: [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  average_pool:
    equation: y = the mean of each window, with its padding counted only on request; 0 where nothing counts
    axes: {global: all}
    provides: &mean
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 0.501, absolute: sum(abs(x)) * 4.5e-16, evidence: derived}
      - {dtypes: i64, deterministic: axiom, approximate: {absolute: 1, slope: 1, evidence: axiom}}
  global_average_pool:
    equation: y[n, c] = the mean of x[n, c], keeping the spatial axes with size 1
    axes: {global: all}
    requires:
      - that: rank(x) < 2 or size(x) >= 1 or size(x, [0, 1]) == 0
        code: empty-reduction
        message: The spatial axes of $x must not be empty
        fix: Keep each spatial size at 1 or more.
    provides: *mean
