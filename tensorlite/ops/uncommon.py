"""The NumPy names that are not everyday ones. They load at first use, which keeps `import tensorlite` quick."""

# ruff: noqa: F401, F403
from tensorlite.ops import emath
from tensorlite.ops.array_api import __array_api_version__, __array_namespace_info__
from tensorlite.ops.assignment import *
from tensorlite.ops.calculus import *
from tensorlite.ops.datatypes import *
from tensorlite.ops.editing import *
from tensorlite.ops.einsum import *
from tensorlite.ops.functional import *
from tensorlite.ops.grids import *
from tensorlite.ops.histograms import *
from tensorlite.ops.indices import *
from tensorlite.ops.io import *
from tensorlite.ops.iteration import *
from tensorlite.ops.mathematical import *
from tensorlite.ops.matrices import *
from tensorlite.ops.nanfunctions import *
from tensorlite.ops.padding import *
from tensorlite.ops.polynomials import *
from tensorlite.ops.quantiles import *
from tensorlite.ops.sets import *
from tensorlite.ops.sorting import *
from tensorlite.ops.statistics import *
from tensorlite.ops.windows import *
