"""`jit`: run a function once while recording it, then run the compiled recording whenever it is sure to match.

`tracer` records, `reach` finds what the function could have read, `guards` checks that again, `entry` does so at
each call, `trace` repeats a recorded call, and `cache` chooses among traces or runs eagerly.
"""
