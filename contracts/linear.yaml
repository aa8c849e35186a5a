# A step of a chain of k multiply-adds errs by at most 2^-24 of the running sum, and by no more than the
# product that it adds. So the i-th sum is within 2·i products, and the chain errs by under 2^-24·k·(k + 1).
format: 1
operators:
  matmul:
    equation: y[.., i, j] = Σ a[.., i, k] · b[.., k, j], as numpy.matmul; the scales multiply
    axes: {global: "-1"}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:
          absolute: size(a, -1) * ((size(a, -1) + 1) * max(abs(a)) * max(abs(b)) * 6e-8 + 1.5e-45)
          evidence: derived
      - &exact {dtypes: [i32, i64, u32, u64], deterministic: axiom, exact: axiom}
  gemm:
    equation: y = alpha · (a @ b) + beta · c, with a and b transposed on request
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:
          ulp: 2
          absolute: >-
            (size(b, -1 if transpose_b else 0) + 3)**2 * (abs(alpha) * max(abs(a)) * max(abs(b)) * 6e-8
            + (abs(alpha) + 1) * 1.5e-45)
          evidence: derived
      - *exact
  cumsum:
    equation: y[i] = Σ x[j] for j <= i along `axis`; j < i with `exclusive`, and from the end with `reverse`
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 0.5, absolute: size(x) * sum(abs(x)) * 2.3e-16, evidence: derived}
      - {dtypes: integer, deterministic: axiom, exact: axiom}
