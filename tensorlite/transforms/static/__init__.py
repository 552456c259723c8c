"""Static graphs: `capture`, `placeholder` and the `Graph` block."""
