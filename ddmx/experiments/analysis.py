"""The base class of analyses, and their one registry."""

from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ddmx.errors import DdmxError, unknown
from ddmx.options import Options
from ddmx.report.items import Figure, Item, Note, Table

if TYPE_CHECKING:
    from ddmx.experiments.study import Study


__all__ = ["Analysis", "Figure", "Item", "Note", "Table", "list_analyses", "register_analysis"]


class Analysis(Options):
    """Something to compute from a study. Subclass it, declare its options as fields, write `run`.

    The runner applies the fields below, which all analyses share, before it calls `check` or `run`.

    Parameters
    ----------
    title
        The heading in the report. By default the first line of the class's docstring.
    name
        The start of its file names. By default its ``kind``.
    data, models
        The names of the data sets and models that it covers. By default all.
    split
        A column that is constant within each subject. The analysis runs once for each level.
    """

    kind: ClassVar[str] = ""
    uses_fits: ClassVar[bool] = True
    """False for a model-free analysis, which no failed or unconverged fit concerns."""
    group_level: ClassVar[bool] = False
    """True if it reads what belongs to a whole fit, such as DIC or a group posterior. A split then
    refits each group alone wherever a model ties the subjects together."""

    title: str | None = None
    name: str | None = None
    data: list[str] | None = None
    models: list[str] | None = None
    split: str | None = None

    @property
    def heading(self) -> str:
        """The title, given or default."""
        summary = (type(self).__doc__ or "").strip().partition("\n")[0].rstrip(".")
        return self.title or summary or self.kind or type(self).__name__

    def check(self, study: "Study") -> None:
        """Raise `DdmxError` if `run` cannot work. The study has trials and specs but no fits."""

    def run(self, study: "Study") -> Iterable[Item]:
        """Yield tables, figures and notes. Each figure is rendered and freed as it is yielded."""
        raise NotImplementedError

    def methods(self) -> str:
        """Return a sentence for the report's methods paragraph, or nothing."""
        return ""


AnalysisClass = TypeVar("AnalysisClass", bound=type[Analysis])
_ANALYSES: dict[str, type[Analysis]] = {}


def register_analysis(kind: str) -> Callable[[AnalysisClass], AnalysisClass]:
    """Return a class decorator that makes an analysis available as ``kind``."""

    def decorate(cls: AnalysisClass) -> AnalysisClass:
        if not issubclass(cls, Analysis) or cls.run is Analysis.run:
            raise DdmxError(f"The analysis {kind!r} must subclass Analysis and define run().")
        taken = _ANALYSES.get(kind, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise DdmxError(
                f"The analysis {kind!r} is already defined in {taken.__module__}. "
                "Choose another name."
            )
        cls.kind = kind
        _ANALYSES[kind] = cls
        return cls

    return decorate


def list_analyses() -> dict[str, type[Analysis]]:
    """Return all analyses by kind, those of installed plug-in packages included."""
    from ddmx.experiments import analyses

    analyses.import_all()
    for entry in entry_points(group="ddmx.analyses"):
        entry.load()
    return dict(sorted(_ANALYSES.items()))


def as_analysis(declared: Any) -> Any:
    """Build the analysis that a table with a ``kind`` declares; pass anything else through."""
    if not isinstance(declared, dict):
        return declared
    options, known = dict(declared), list_analyses()
    kind = options.pop("kind", None)
    if kind is None:
        raise DdmxError(f"An analysis needs a kind. Choose from: {', '.join(known)}.")
    if not isinstance(kind, str) or kind not in known:
        raise unknown("analysis", kind, known)
    return known[kind](**options)
