"""Graphs of operators: how an operator is declared, and how a graph is built, ordered and lowered."""
