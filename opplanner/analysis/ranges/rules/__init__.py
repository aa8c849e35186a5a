"""Transfer functions: each primitive's result and hazards, from the values of its operands alone."""
