"""Graph to graph: gradient and precision."""
