"""What every call may know of its session."""

from functools import cache

from wit_world.imports import session


@cache
def facts() -> session.Facts:
    return session.describe()
