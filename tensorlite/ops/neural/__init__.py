"""Layers and losses as functions, with PyTorch's names and defaults. `tl.nn.functional` lists them."""
