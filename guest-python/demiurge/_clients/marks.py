"""`ctx.marks`."""

from wit_world.imports import marks


class MarksClient:
    """What kinds of text the session has read. Keep both marks with any text that you save for a later session."""

    @property
    def untrusted(self) -> bool:
        """Whether it has read words that the operator did not write, which may be steering the model."""
        return marks.current().untrusted

    @property
    def private(self) -> bool:
        """Whether it has read the operator's data, such as a workspace file."""
        return marks.current().private

    def add(self, *, untrusted: bool = False, private: bool = False) -> None:
        """Sets the marks that are true. Nothing clears one."""
        add(untrusted, private)


def add(untrusted: bool, private: bool) -> None:
    if untrusted or private:
        marks.add(marks.Kinds(bool(untrusted), bool(private)))
