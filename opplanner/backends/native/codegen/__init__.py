"""Writes LLVM IR: the target CPU, control flow, vector arithmetic, and the instructions of a kernel."""
