"""Compiles and runs LLVM IR: the JIT and its cache, the thread pool, and the memory of a run."""
