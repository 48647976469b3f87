"""The base of all that users declare: immutable, closed to unknown keys, with readable errors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ddmx.errors import DdmxError, require_known


class Options(BaseModel):
    """A pydantic model that raises `DdmxError`, and lists the valid keys for a misspelt one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise DdmxError(_readable(error, values)) from None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate a function's keywords, among which None stands for the default."""
        return cls(**{key: value for key, value in given.items() if value is not None})

    @classmethod
    def valid_keys(cls) -> list[str] | None:
        """Return the keys that may be given, or None if extra ones are checked elsewhere."""
        if cls.model_config["extra"] == "allow":
            return None
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(values, Mapping) and (valid := cls.valid_keys()) is not None:
            require_known("key", values, valid)
        return validate(values)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix the message of any `DdmxError` with the place that it concerns."""
    try:
        yield
    except DdmxError as error:
        raise type(error)(f"{where}: {error}") from error


def _readable(error: ValidationError, given: Any) -> str:
    """Return one line for each value at fault, however many types it might have had."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        where = _path(problem["loc"], given)
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            where, message = ".".join(map(str, problem["loc"])), "This key is required."
        else:
            message = f"{problem['msg']}; got {problem['input']!r}."
        if not any(f"{told}.".startswith(f"{where}.") for told in lines):
            lines[where] = f"{where}: {message}" if where else message
    return "\n".join(lines.values())


def _path(location: tuple[Any, ...], given: Any) -> str:
    """Return the keys that lead to a value, without the names of types that pydantic adds."""
    keys = []
    for key in location:
        inner = dict(enumerate(given)) if isinstance(given, list | tuple) else given
        if isinstance(inner, Mapping) and key in inner:
            keys.append(str(key))
            given = inner[key]
    return ".".join(keys)
