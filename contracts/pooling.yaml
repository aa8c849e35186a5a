format: 1
operators:
  masked_mean_pool:
    equation: y[b, h] = the mean of hidden[b, s, h] over the positions s where mask[b, s] is 1
    axes: {global: "1"}
    requires:
      - that: rank(hidden) == 3
        code: shape-mismatch
        message: hidden must have the three axes [batch, sequence, hidden], and is $hidden
        fix: Give one sequence a batch axis of size 1.
        essential: true
      - that: size(hidden, 0) >= 1
        code: zero-dimension
        message: The batch size (axis 0 of $hidden) must be at least 1
        fix: Pass at least one sequence.
        essential: true
      - that: size(hidden, 1) >= 1
        code: zero-dimension
        message: The sequence length (axis 1 of $hidden) must be at least 1
        fix: Pass at least one token.
        essential: true
      - that: size(hidden, 2) >= 1
        code: zero-dimension
        message: The hidden size (axis 2 of $hidden) must be at least 1
        fix: Pass at least one channel.
        essential: true
      - that: >-
          size(mask) == size(hidden, [0, 1]) if rank(mask) == 1
          else rank(mask) == 2 and size(mask, 0) == size(hidden, 0) and size(mask, 1) == size(hidden, 1)
        code: length-mismatch
        message: The mask, $mask, must have one element for each token of hidden, $hidden
        fix: Give the mask the shape [batch, sequence], or flat [batch·sequence].
        essential: true
      - that: 0 <= mask <= 1 and is_whole(mask)
        code: non-binary-mask
        message: The mask must hold only 0 and 1
        fix: Mark tokens with 1 and padding with 0.
      - that: sum(reshape(mask, [size(hidden, 0), size(hidden, 1)]), axis=1) >= 1
        code: all-padding-row
        message: Each row of the mask must keep at least one token
        fix: Drop rows that are all padding, and assume 'sum(mask, axis=1) >= 1'.
    provides:
      - dtypes: f32
        deterministic: derived
        approximate: {ulp: 0.51, absolute: 2**-44 * max(abs(hidden)), evidence: derived}
        facts: [{that: min(hidden) <= y <= max(hidden), evidence: derived}]
      - dtypes: f64
        deterministic: derived
        approximate: {ulp: 0.51, absolute: 2**-44 * max(abs(hidden)), evidence: derived}
      - {dtypes: i64, deterministic: axiom, approximate: {absolute: 1, slope: 1, evidence: axiom}}
