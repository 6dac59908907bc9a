"""Uses a library once before the snapshot is taken, where its first use does much that its import does not."""

from collections.abc import Callable
from types import ModuleType


def _pydantic(pydantic: ModuleType) -> None:
    """The first model imports half of the library, and searches every installed package for plug-ins."""
    fields = {"number": (int, ...), "text": (str | None, pydantic.Field(None, max_length=1)), "items": (list[str], [])}
    model = pydantic.create_model("FirstUse", **fields)
    model.model_validate({"number": "1"}).model_dump()
    model.model_json_schema()


BY_MODULE: dict[str, Callable[[ModuleType], None]] = {"pydantic": _pydantic}
