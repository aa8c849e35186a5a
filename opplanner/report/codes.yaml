Hazards:
  division-by-zero:
    meaning: A divisor can be zero.
    fix: Put a floor under the divisor.
