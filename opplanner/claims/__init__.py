"""Claims, evidence, the input domain, the expression language and contracts."""
