"""The one list of models, built-in and plugged in."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from ddmx.errors import DdmxError, unknown
from ddmx.models.base import Diffusion

ModelClass = TypeVar("ModelClass", bound=type[Diffusion])
_MODELS: dict[str, type[Diffusion]] = {}


def register(name: str) -> Callable[[ModelClass], ModelClass]:
    """Return a class decorator that checks a model and makes it available as ``name``."""

    def decorate(cls: ModelClass) -> ModelClass:
        cls.name = name
        _MODELS[name] = cls
        return cls

    return decorate


def get_model(name: str) -> Diffusion:
    """Return the registered model called ``name``."""
    if name not in _MODELS and name not in list_models():
        raise unknown("model", name, list_models())
    return _MODELS[name]()


def list_models() -> list[str]:
    """Return the names of all models, those of installed plug-in packages included."""
    _load_entry_points()
    return sorted(_MODELS)


@cache
def _load_entry_points() -> None:
    for entry in entry_points(group="ddmx.models"):
        try:
            entry.load()
        except Exception as error:
            raise DdmxError(f"The plug-in {entry.value!r} failed to load: {error}") from error
