"""Code generation, its cache and threads."""
