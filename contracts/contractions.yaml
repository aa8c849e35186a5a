format: 1
operators:
  einsum:
    equation: y = the sum of products that `equation` describes, as numpy.einsum
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:  # matmul's bound; none is stated for a third input
          ulp: 0.5
          absolute: >-
            inf if given(more) else
            (size(a) + 3) * (sum(abs(a)) * sum(abs(b)) * 6e-8 + 1.5e-45) if given(b) else
            size(a) * sum(abs(a)) * 2.3e-16
          evidence: tested
      - {dtypes: integer, deterministic: axiom, exact: axiom}
  cumprod:
    equation: y[i] = the product of x up to i along `axis`; before i if `exclusive`, and from the end if `reverse`
    axes: {global: all}
    provides:
      - dtypes: float
        deterministic: derived
        approximate: {ulp: 0.5, absolute: abs(y) * size(x) * 2.3e-16 + 1e-300, evidence: tested}
      - {dtypes: integer, deterministic: axiom, exact: derived}
  determinant:
    equation: y = the determinant of each matrix on the last two axes
    axes: {global: "[-2, -1]"}
    provides:
      - dtypes: float
        deterministic: derived
        approximate:
          ulp: 0.5
          absolute: sum(abs(x))**size(x, -1) * 1e-14 + 1e-300
          evidence: tested
