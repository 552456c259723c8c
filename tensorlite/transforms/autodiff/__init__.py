"""Derivatives of functions: `grad` and its kin, custom rules, checkpointing and debugging."""
