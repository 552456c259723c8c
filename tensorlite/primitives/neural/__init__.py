"""The primitives of neural networks, which stay whole until a back end chooses to decompose them."""
