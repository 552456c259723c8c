"""Backward and batching. Both work through primitives' rules, and know neither devices nor the compiler."""
