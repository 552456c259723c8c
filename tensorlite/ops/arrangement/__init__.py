"""NumPy's less common functions that make, index and rearrange arrays."""

from tensorlite.ops.arrangement import (
    brackets,
    choosing,
    contraction,
    editing,
    grids,
    iteration,
    kinds,
    layouts,
    mapping,
    matrices,
    padding,
    writing,
)
from tensorlite.ops.arrangement.brackets import *  # noqa: F403
from tensorlite.ops.arrangement.choosing import *  # noqa: F403
from tensorlite.ops.arrangement.contraction import *  # noqa: F403
from tensorlite.ops.arrangement.editing import *  # noqa: F403
from tensorlite.ops.arrangement.grids import *  # noqa: F403
from tensorlite.ops.arrangement.iteration import *  # noqa: F403
from tensorlite.ops.arrangement.kinds import *  # noqa: F403
from tensorlite.ops.arrangement.layouts import *  # noqa: F403
from tensorlite.ops.arrangement.mapping import *  # noqa: F403
from tensorlite.ops.arrangement.matrices import *  # noqa: F403
from tensorlite.ops.arrangement.padding import *  # noqa: F403
from tensorlite.ops.arrangement.writing import *  # noqa: F403

__all__ = [
    *brackets.__all__,
    *choosing.__all__,
    *contraction.__all__,
    *editing.__all__,
    *grids.__all__,
    *iteration.__all__,
    *kinds.__all__,
    *layouts.__all__,
    *mapping.__all__,
    *matrices.__all__,
    *padding.__all__,
    *writing.__all__,
]
