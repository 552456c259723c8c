"""The devices. Each is a folder whose `devices()` lists those of its kind, imported when first named.

A kind that may be absent also has `require()`, which lists them too, or raises an error that says what is missing.
"""
