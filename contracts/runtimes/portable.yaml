format: 1
runtime: portable
freedoms:
  - any-order
  - f32-accumulators
  - extra-precision
  - flush-subnormals
  - reciprocal-division
  - approximate-functions
  - function-bodies
