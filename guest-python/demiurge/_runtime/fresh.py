"""Renews, for each call, what a snapshot of libraries would otherwise have frozen.

componentize-py does this for the interpreter's own snapshot, in the first call into it. For a snapshot of libraries,
that call was the one that imported them.
"""

import os
import random
import sys
from array import array

from wit_world.imports import modules

from demiurge._adapters import files

# Whether this memory is such a snapshot, and whether a call has begun in it.
is_snapshot = False
_has_begun = False
# The libraries' own generators that were seeded from the system.
generators: list[random.Random] = []
# Taken now, since a library may replace them.
_seed, _seed_one, _urandom = random.seed, random.Random.seed, os.urandom


def seed_random() -> None:
    """`random.seed()` would ask the host for 2,500 bytes, which takes far longer."""
    random.seed = _seed
    _seed(int.from_bytes(_urandom(32)))


def install() -> None:
    """componentize-py takes `random.seed` once the guest is imported, and calls it first in each instance."""
    random.seed = seed_random  # type: ignore[assignment]


def renew() -> None:
    global _has_begun
    if _has_begun:
        return
    _has_begun = True
    for name, value in modules.variables():
        os.environ[name] = value
    _seed(int.from_bytes(_urandom(32)))
    for generator in generators:
        _seed_one(generator)
    if (numpy := sys.modules.get("numpy.random")) is not None:
        numpy.seed(array("I", _urandom(16)).tolist())
    if "sqlite3" in sys.modules:
        # Importing it does this, since it opens its files from C.
        files.enter_workspace()
