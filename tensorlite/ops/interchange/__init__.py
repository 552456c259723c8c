"""Arrays to and from files, other libraries and the Array API."""

from tensorlite.ops.interchange import buffers, files, standard
from tensorlite.ops.interchange.buffers import *  # noqa: F403
from tensorlite.ops.interchange.files import *  # noqa: F403
from tensorlite.ops.interchange.standard import *  # noqa: F403

__all__ = [*buffers.__all__, *files.__all__, *standard.__all__]
