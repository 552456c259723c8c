"""NumPy's less common functions that make, index and rearrange arrays."""

__all__: list[str] = []
