"""NumPy's functions and the neural ones, composed from primitives. None holds derivative or device code."""
