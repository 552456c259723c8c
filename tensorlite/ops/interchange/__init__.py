"""Arrays to and from files, other libraries and the Array API."""

__all__: list[str] = []
