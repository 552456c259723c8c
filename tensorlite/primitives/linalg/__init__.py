"""Primitives on stacks of matrices: solves, determinants, factorizations and matrix functions.

Operands have one of LAPACK's four dtypes, the same for all. Where a formula needs conjugate transposes, the rule
conjugates its cotangent on the way in and on the way out. Where a derivative does not exist, or rounding has
destroyed it, the rule gives NaN.
"""
