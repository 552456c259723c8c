"""The Tensor: a mutable handle over immutable values, and the only layer that knows views and writes."""
