"""The pure operations that everything else is composed of, each with its shape, derivative and batching rule.

Complex cotangents are not conjugated here, so a holomorphic rule is the ordinary derivative. The engine
conjugates on the way in and on the way out.
"""

from tensorlite.primitives import calls, indexing, pointwise, products, reductions, shapes

__all__ = ["calls", "indexing", "pointwise", "products", "reductions", "shapes"]
