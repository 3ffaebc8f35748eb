"""A PyTorch operator cannot take an object, so compiled code names its sampler by number."""

import itertools
import weakref
from typing import Any

SAMPLERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
NUMBERS = itertools.count()
