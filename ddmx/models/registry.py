"""The one list of models, built-in and plugged in."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from ddmx.errors import DdmxError, unknown
from ddmx.models.base import Model
from ddmx.models.code.fingerprint import fingerprint
from ddmx.models.code.imports import from_source
from ddmx.models.inspection.checks import check_model

ModelClass = TypeVar("ModelClass", bound=type[Model])
_MODELS: dict[str, type[Model]] = {}


def register(name: str) -> Callable[[ModelClass], ModelClass]:
    """Return a class decorator that checks a model and makes it available as ``name``.

    Running a definition again, edited or not, replaces the model. Any other use of a name that is
    taken raises `DdmxError`, as does a model that would not be solved as it is written.
    """
    if not isinstance(name, str):
        raise DdmxError(f'register needs a name, as in @ddmx.register("my_model"); got {name!r}.')
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise DdmxError(f"Model name {name!r} may hold only letters, digits and _ . - characters.")

    def decorate(cls: ModelClass) -> ModelClass:
        check_model(name, cls)
        if vars(cls).get("name", name) != name:
            raise DdmxError(
                f"{cls.__name__} is already named {cls.name!r}. Register a subclass as {name!r}."
            )
        if (old := _MODELS.get(name)) and not _redefines(cls, old):
            raise DdmxError(
                f"The model name {name!r} is taken by {old.__module__}.{old.__qualname__}. "
                f"Choose another name for {cls.__qualname__}."
            )
        cls.name, _MODELS[name] = name, cls
        return cls

    return decorate


def _files(cls: type) -> set[str]:
    """Return the real files in which a class's own methods were written."""
    methods = filter(inspect.isfunction, vars(cls).values())
    return {f.__code__.co_filename for f in methods if not f.__code__.co_filename.startswith("<")}


def _redefines(new: type[Model], old: type[Model]) -> bool:
    return new.__qualname__ == old.__qualname__ and (
        new.__module__ == old.__module__
        or bool(_files(new) & _files(old))
        or fingerprint(new) == fingerprint(old)
    )


def get_model(name: str) -> Model:
    """Return the registered model called ``name``."""
    if not isinstance(name, str) or (name not in _MODELS and name not in list_models()):
        raise unknown("model", name, list_models())
    return _MODELS[name]()


def list_models() -> list[str]:
    """Return the names of all models, those of installed plug-in packages included."""
    _load_entry_points()
    return sorted(_MODELS)


def plugin_models() -> dict[str, type[Model]]:
    """Return the registered classes that are not part of ddmx, by name."""
    _load_entry_points()
    return {name: cls for name, cls in _MODELS.items() if not cls.__module__.startswith("ddmx.")}


def model_fingerprint(model: Model | type[Model]) -> str:
    """Return a digest of a model's parameters and code, with all that they use."""
    return fingerprint(model, plugin_models())


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="ddmx.models"):
        try:
            with from_source():
                loaded = entry.load()
            if inspect.isclass(loaded) and loaded not in _MODELS.values():
                register(entry.name)(cast(Any, loaded))
        except Exception as error:
            raise DdmxError(f"The plug-in {entry.value!r} failed to load: {error}") from error
