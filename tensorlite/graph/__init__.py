"""What can be done with a program as a whole: replay it, rewrite it and print it."""
