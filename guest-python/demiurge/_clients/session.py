"""What every call may know of its session."""

from functools import cache

from wit_world.imports import session

from demiurge._values import Sender


@cache
def facts() -> session.Facts:
    return session.describe()


def sender() -> Sender:
    person = session.sender()
    return Sender(person.channel, person.id, person.name, person.operator)
