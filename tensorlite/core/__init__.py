"""What every other layer stands on: values, primitives, the tape, programs and `apply`."""
