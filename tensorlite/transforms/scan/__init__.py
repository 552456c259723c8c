"""`scan`: a loop whose body is recorded and compiled once."""
