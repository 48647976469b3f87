"""The base of every declaration: immutable, closed to unknown keys, with readable errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ddmx.errors import DdmxError, unknown


class Strict(BaseModel):
    """A pydantic model that raises `DdmxError` and lists the valid keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise DdmxError(_readable(error)) from None

    @classmethod
    def valid_keys(cls) -> list[str] | None:
        """Return the keys that may be given, or None if they are checked elsewhere."""
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and (valid := cls.valid_keys()) is not None:
            for key in values:
                if key not in valid:
                    raise unknown("key", key, valid)
        return values


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix the message of any `DdmxError` with the place that it concerns."""
    try:
        yield
    except DdmxError as error:
        raise type(error)(f"{where}: {error}") from error


def _readable(error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            message = "This key is required."
        else:
            message = f"{problem['msg']}; got {problem['input']!r}."
        where = ".".join(map(str, problem["loc"]))
        lines.append(f"{where}: {message}" if where else message)
    return "\n".join(lines)
