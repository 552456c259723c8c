"""The devices. Each is a folder whose `devices()` lists those of its kind, imported when first named."""
