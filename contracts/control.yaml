format: 1
operators:
  if_else:
    equation: y = then(*captured) where the condition holds, else otherwise(*captured); only that branch runs
    axes: {global: all}
    # The nodes of a body have their own contracts. Control flow itself only moves values.
    provides: &by_body [{dtypes: any, deterministic: derived, exact: axiom}]
  loop:
    equation: >-
      (condition, *states, *rows[i]) = body(i, true, *states, *captured), while i < count and the condition
      holds; y = (*states, *rows)
    axes: {global: all}
    provides: *by_body
  scan:
    equation: (*states, *rows[i]) = body(*states, *scanned[i], *captured) for each i; y = (*states, *rows)
    axes: {global: all}
    provides: *by_body
