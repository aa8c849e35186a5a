format: 1
operators:
  resize:
    equation: >-
      y = x at the points that `coordinates` maps the new indices to, as ONNX's Resize defines them;
      integers are rounded to nearest and saturate
    axes: {global: axes}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: &resized  # computed in f64, and rounded once
          ulp: 0.5
          absolute: 0 if mode == 'nearest' else max(abs(x)) * 1e-12
          evidence: tested
        facts:
          - that: >-
              True if mode != 'linear' or coordinates == 'tf_crop_and_resize' or exclude_outside
              else min(x) <= y <= max(x)
            evidence: derived
          - that: >-  # the sizes of Keys' four weights sum to at most 1 + |a| / 2
              True if mode != 'cubic' or coordinates == 'tf_crop_and_resize' or exclude_outside or antialias
              else abs(y) <= max(abs(x)) * (1.001 - cubic_coefficient / 2)**rank(x) + 3e-45
            evidence: derived
      - {dtypes: f64, deterministic: derived, approximate: *resized}
      - dtypes: [integer, bool]
        deterministic: derived
        approximate: {absolute: "0 if mode == 'nearest' else 0.5 + max(abs(x)) * 1e-13", evidence: tested}
  grid_sample:
    equation: >-
      y[n, c, p] = x[n, c] at the point grid[n, p], whose coordinates run from -1 to 1 and name the last axis first
    axes: {global: all}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.5, absolute: max(abs(x)) * size(x) * (max(abs(grid)) + 4) * 1e-14, evidence: tested}
        facts:
          - that: >-
              True if mode == 'cubic' else
              minimum(min(x), 0) <= y <= maximum(max(x), 0) if padding == 'zeros' else min(x) <= y <= max(x)
            evidence: derived
  roi_align:
    equation: >-
      y[r, c, i, j] = the mean of bilinear samples of x[batch_indices[r], c] in bin (i, j) of box r,
      or with `max` their greatest weighted corner
    axes: {global: all}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.5, absolute: max(abs(x)) * (max(abs(boxes)) * abs(scale) + size(x)) * 1e-14, evidence: tested}
        facts: [{that: "minimum(min(x), 0) <= y <= maximum(max(x), 0)", evidence: derived}]
  deform_conv:
    equation: y = conv, with each tap read by linear interpolation at its place plus `offsets`, times `mask`
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:  # conv's bound, and one rounding of each sample
          ulp: 0.5
          absolute: >-
            (size(weight) // size(weight, 0) + 2)**2
            * ((max(abs(x)) * (max(abs(mask)) if given(mask) else 1) * 6e-8 + 1.5e-45) * max(abs(weight)) + 1.5e-45)
          evidence: tested
