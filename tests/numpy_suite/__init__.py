"""Runs the test modules that ship in NumPy's wheel on tensorlite: `python -m tests.numpy_suite MODULE`."""
