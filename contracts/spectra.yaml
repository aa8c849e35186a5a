format: 1
operators:
  dft:
    equation: >-
      y[k] = Σ x[j] · exp(-2πi·j·k / length) along `axis`, or the inverse; with `onesided`, the spectrum
      holds only k <= length / 2 and the signal is real
    axes: {global: all}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate:  # matmul's bound, with sines that are within 1e-7
          absolute: (size(x) + size(y) + 8) * (sum(abs(x)) * 1.2e-7 + 1.5e-45)
          evidence: tested
  stft:
    equation: y[n, t] = the dft of `window` times the `length` samples of signal[n] from t · step on
    axes: {global: all}
    provides:
      - dtypes: f32
        deterministic: derived
        approximate:
          absolute: >-
            (size(signal) + 8) * (sum(abs(signal)) * (max(abs(window)) if given(window) else 1) * 1.2e-7 + 3e-45)
          evidence: tested
