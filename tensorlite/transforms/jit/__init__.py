"""`jit`: run a function once while recording it, then run the compiled recording whenever it is sure to match.

- `cache` is `jit` itself. It keeps entries, each of which the manual calls a trace.
- `first_call` makes a new entry by running the function under a `tracer`, which yields a `recording` of what it did
  to Tensors. Static graphs use those two as well.
- Meanwhile `dependencies` finds the Python state that the function could read, with `bytecode` and `purity`, and
  notes it as `guards`. `float_arguments` lets floats be inputs rather than constants.
- An `entry` is a function, written with `codegen`, that checks the guards and then has its `runner` repeat the call.
- `history` keeps what `explain()` tells.
"""
