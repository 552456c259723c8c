"""What can be done with a program as a whole: replay, rewrite, place, print, draw and export it."""
