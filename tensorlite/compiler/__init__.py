"""From a program to a list of fused kernels, products and library calls, and a plan for their memory.

`lowering` turns instructions into loops over strided memory, `inlining` computes cheap values where they are read,
`inplace` makes writes happen in place, `fusion` groups the loops into kernels, `schedule` decides where outputs are
written, and `allocation` lays out the rest. Vectors and threads are left to the device.
"""
