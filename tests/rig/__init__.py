"""What the tests share: the record of each function, and the oracles."""
