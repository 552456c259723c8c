"""NumPy's less common functions that calculate: statistics, sorting, calculus and polynomials."""

__all__: list[str] = []
