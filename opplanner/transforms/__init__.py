"""Graph to graph: one way to match and rewrite operators (`rewriting`), and the rewrites that use it."""
