"""The base class of analyses, and their one registry."""

from collections.abc import Callable, Iterable
from typing import ClassVar, TypeVar

from ddmx.errors import DdmxError
from ddmx.experiments.study import Study
from ddmx.options import Options
from ddmx.report.items import Figure, Item, Note, Table

__all__ = ["Analysis", "Figure", "Item", "Note", "Table", "covered_by", "register_analysis"]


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
    needs_two_responses: ClassVar[bool] = False
    """True if it takes responses as sides, so that trials with more are refused before fitting."""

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

    def check(self, study: Study) -> None:
        """Raise `DdmxError` if `run` cannot work. The study has trials and specs but no fits."""

    def run(self, study: Study) -> Iterable[Item]:
        """Yield tables, figures and notes. Each figure is rendered and freed as it is yielded."""
        raise NotImplementedError

    def methods(self) -> str:
        """Return a sentence for the report's methods paragraph, or nothing."""
        return ""


AnalysisClass = TypeVar("AnalysisClass", bound=type[Analysis])
REGISTERED: dict[str, type[Analysis]] = {}


def register_analysis(kind: str) -> Callable[[AnalysisClass], AnalysisClass]:
    """Return a class decorator that makes an analysis available as ``kind``."""

    def decorate(cls: AnalysisClass) -> AnalysisClass:
        if not issubclass(cls, Analysis) or cls.run is Analysis.run:
            raise DdmxError(f"The analysis {kind!r} must subclass Analysis and define run().")
        taken = REGISTERED.get(kind, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise DdmxError(
                f"The analysis {kind!r} is already defined in {taken.__module__}. "
                "Choose another name."
            )
        cls.kind = kind
        REGISTERED[kind] = cls
        return cls

    return decorate


def covered_by(analysis: Analysis, study: Study) -> Study:
    """Return the part of the study that ``analysis`` names."""
    data = [name for name in analysis.data or study.data if name in study.data_sets]
    models = analysis.models or study.models()
    keys = [(name, model) for name in data for model in models if (name, model) in study.units]
    return study.only(keys) if analysis.uses_fits else study.only([], data)
