"""Limiting to a range."""

from tensorlite.primitives.pointwise import clip

__all__ = ["clip"]
