"""Compiles a program to steps (fused kernels, matrix products and library calls) and a plan for their memory.

`schedule` runs the passes. `lowering` turns instructions into loops over strided memory, `inlining` recomputes cheap
values where they are read, `inplace` lets writes reuse their base's buffer, and `fusion` groups loops into kernels.
The device then chooses vectors and threads, and has `allocation` lay out the temporaries.
"""
