format: 1
operators:
  lp_normalize:
    equation: y = x / (Σ |x|^p)^(1/p) along `axis`, and 0 where that norm is 0
    axes: {global: axis}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.51, evidence: derived}
        facts: [{that: -1 <= y <= 1, evidence: derived}]
  lp_pool:
    equation: y = (Σ |x|^p)^(1/p) over each window
    axes: {global: all}
    provides: &norm
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 0.5, absolute: y * 1e-12 + 1e-300**(1 / p), evidence: tested}
  global_lp_pool:
    equation: y[n, c] = (Σ |x[n, c]|^p)^(1/p), keeping the spatial axes with size 1
    axes: {global: all}
    provides: *norm
  global_max_pool:
    equation: y[n, c] = the greatest element of x[n, c], keeping the spatial axes with size 1
    axes: {global: all}
    requires:
      - that: rank(x) < 2 or size(x) >= 1 or size(x, [0, 1]) == 0
        code: empty-reduction
        message: The spatial axes of $x must not be empty
        fix: Keep each spatial size at 1 or more.
    provides: [{dtypes: [float, integer], deterministic: axiom, exact: axiom}]
  local_response_norm:
    equation: y = x / (bias + alpha / width · Σ x²)^beta, over the `width` channels around each element's own
    axes: {global: "1"}
    provides: [{dtypes: float, deterministic: derived, approximate: {ulp: 0.5, absolute: abs(y) * 1e-11, evidence: tested}}]
