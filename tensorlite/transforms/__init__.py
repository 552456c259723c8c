"""Functions that take a function: derivatives, batching, capture and compilation."""
