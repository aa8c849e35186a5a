format: 1
operators:
  sum_all:
    equation: y = [sum(x)], which is 0 for an empty x
    axes: {global: all}
    provides: &sum
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {ulp: 0.51, absolute: 2**-44 * sum(abs(x)), evidence: derived}
      - &exact_integers {dtypes: integer, deterministic: axiom, exact: axiom}
  mean_all:
    equation: y = [sum(x) / n], truncated for integers
    axes: {global: all}
    requires: &some
      - that: size(x) >= 1
        code: empty-reduction
        message: x, of shape $x, must have at least one element
        fix: Pass a tensor that is not empty, and declare its sizes from 1.
    provides: &mean
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {ulp: 0.51, absolute: 2**-44 * max(abs(x)), evidence: derived}
      - {dtypes: integer, deterministic: axiom, approximate: {absolute: 1, slope: 1, evidence: axiom}}
  max_all:
    equation: y = [the largest element of x that is not NaN], or [NaN] if all are
    axes: {global: all}
    requires: *some
    provides: &exact_numbers
      - {dtypes: [f32, f64, integer], deterministic: axiom, exact: axiom}
  reduce_mean:
    equation: y = sum(x) / n along axes, truncated for integers
    axes: &reduced {global: "reduced_axes(x, axes, noop_with_empty_axes, axes_input)"}
    requires: &some_along_axes
      - &not_empty
        that: size(x, reduced_axes(x, axes, noop_with_empty_axes, axes_input)) >= 1
        code: empty-reduction
        message: The reduced axes of x, of shape $x, must hold at least one element
        fix: Pass a tensor that is not empty along those axes, and declare their sizes from 1.
        always: true
    provides: *mean
  reduce_sum:
    equation: y = sum(x) along axes
    axes: *reduced
    provides: *sum
  reduce_max:
    equation: y = max(x) along axes, where NaN wins
    axes: *reduced
    requires: *some_along_axes
    provides: &exact
      - {dtypes: [f32, f64, integer, bool], deterministic: axiom, exact: axiom}
  reduce_min:
    equation: y = min(x) along axes, where NaN wins
    axes: *reduced
    requires: *some_along_axes
    provides: *exact
  reduce_prod:
    equation: y = product(x) along axes
    axes: *reduced
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {ulp: 0.51, absolute: abs(y) * (size(x) * 2**-52), evidence: tested}
      - *exact_integers
  reduce_l1:
    equation: y = sum(|x|) along axes
    axes: *reduced
    provides: *sum
  reduce_sum_square:
    equation: y = sum(x²) along axes
    axes: *reduced
    provides:
      - {dtypes: f32, deterministic: derived, approximate: {ulp: 2, absolute: size(x) * 1e-45, evidence: derived}}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 300, absolute: 1.0e-300, evidence: derived}}
      - *exact_integers
  reduce_l2:
    equation: y = sqrt(sum(x²)) along axes, truncated for integers
    axes: *reduced
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 2, absolute: sqrt(size(x) * 1e-45), evidence: derived}
      - {dtypes: f64, deterministic: derived, approximate: {ulp: 150, absolute: 1.0e-150, evidence: derived}}
      - &truncated
        dtypes: integer
        deterministic: derived
        approximate: {absolute: 1 + 2**-40 * (1 + abs(y)), evidence: tested}
  reduce_log_sum:
    equation: y = log(sum(x)) along axes, truncated for integers
    axes: *reduced
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate: {ulp: 4, absolute: 2**-23 + 2**-43 * sum(abs(x)) / exp(y), evidence: tested}
      - *truncated
  reduce_log_sum_exp:
    equation: y = log(sum(exp(x))) along axes, truncated for integers
    axes: *reduced
    requires: *some_along_axes
    provides:
      - {dtypes: [f32, f64], deterministic: derived, approximate: {ulp: 1, absolute: 1.0e-5, evidence: derived}}
      - *truncated
  reduce_variance:
    equation: y = sum((x - mean(x))²) / n along axes, or / (n - 1) with bessel
    axes: {global: "reduced_axes(x, axes)"}
    requires:
      - {<<: *not_empty, that: "size(x, reduced_axes(x, axes)) >= 1"}
      - that: not bessel or size(x, reduced_axes(x, axes)) != 1
        code: too-few-elements
        message: With Bessel's correction, the reduced axes of x, of shape $x, must hold at least two elements
        fix: Pass more elements, or take the population variance with bessel=False.
    provides:
      - dtypes: [f32, f64]
        deterministic: derived
        approximate:
          ulp: 0.51
          absolute: 2**-37 * max(abs(x)) * (max(x) - min(x) + 2**-44 * max(abs(x)))
          evidence: derived
        facts: [{that: y >= 0, evidence: derived}]
  arg_max:
    equation: y = the index of the first largest element along axis, or of the last with select_last_index
    axes: {global: axis}
    requires: &some_along_axis
      - that: size(x, axis) >= 1
        code: empty-reduction
        message: Axis $axis of x, of shape $x, must hold at least one element
        fix: Pass a tensor that is not empty along that axis, and declare its size from 1.
        essential: true
    provides: *exact_numbers
  arg_min:
    equation: y = the index of the first smallest element along axis, or of the last with select_last_index
    axes: {global: axis}
    requires: *some_along_axis
    provides: *exact_numbers
