format: 1
operators:
  variable:
    equation: y = x, as a value that a gradient can be taken with respect to
    axes: pointwise
    provides:
      - {dtypes: float, deterministic: axiom, exact: axiom}

  stop_gradient:
    equation: y = x, as a value that no gradient flows back through
    axes: pointwise
    provides:
      - {dtypes: float, deterministic: axiom, exact: axiom}

  gradient:
    equation: y[i] = the gradient of sum(result · cotangent) with respect to wrt[i]
    axes: {global: all}
    provides:
      # No bound is claimed: next to a kink, rounding can pick the other side's derivative.
      - {dtypes: float, deterministic: derived, approximate: {absolute: inf, slope: .inf, evidence: derived}}
