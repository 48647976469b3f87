"""The options of the reader. Every one is a plain value that TOML can hold."""
# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from ddmx.data.columns import label
from ddmx.errors import DdmxError
from ddmx.options import Options


def as_list(value: Any) -> list[Any]:
    """Return a collection as a list, and a single value as a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | set | range) else [value]


Codes = Annotated[list[bool | int | float | str], BeforeValidator(as_list)]
Names = Annotated[list[str], BeforeValidator(as_list)]
Filter = Mapping[str, Any] | list[Mapping[str, Any]]


class _ReaderOptions(Options):
    """A column's name may be given as a number."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class Recode(_ReaderOptions):
    """How to make one column from another. The steps run in the order of the fields."""

    source: str | None = Field(None, alias="from")
    extract: str | None = None
    map: dict[Any, bool | int | float | str] | None = None
    default: bool | int | float | str | None = None
    equals: str | None = None
    times: str | float | None = None
    plus: float | None = None
    apply: Literal["abs", "sign", "log"] | None = None
    bins: list[float] | None = None


class History(_ReaderOptions):
    """Which lagged columns to make; see `ddmx.data.add_history`."""

    columns: Names | None = None
    lags: Annotated[list[PositiveInt], BeforeValidator(as_list)] = [1]
    within: Names | None = None
    counter: str | Literal[False] | None = None
    overwrite: bool = False


class TableOptions(_ReaderOptions):
    """How a file is laid out; see `ddmx.read_trials`."""

    columns: list[str] | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: int | str | None = None
    multiline: bool | None = None
    missing: dict[str, Codes] | Codes = []
    recode: dict[str, Recode] = {}


class ReadOptions(TableOptions):
    """All the options of `ddmx.read_trials`."""

    subject: str | Literal[False] | None = None
    rt: str | None = None
    response: str | None = None
    stimulus: str | Literal[False] | None = None
    rt_unit: Literal["s", "ms"] | None = None
    responses: Codes = []
    upper: Codes = []
    lower: Codes = []
    stimulus_upper: Codes = []
    stimulus_signed: bool = False
    coded_like: dict[str, Literal["response", "stimulus", False]] = {}
    levels: dict[str, Annotated[Codes, Field(min_length=1)]] = {}
    negative_rt: Literal["lower", "omitted", "drop"] | None = None
    unanswered: Literal["keep", "drop", "error"] = "keep"
    trial_rows: Filter = {}
    keep: Filter = {}
    drop: Filter = {}
    history: Annotated[
        History | None, BeforeValidator(lambda x: {} if x is True else None if x is False else x)
    ] = None
    quiet: bool = False

    @model_validator(mode="after")
    def _check_responses(self) -> Self:
        count = len(self.responses)
        if count == 1 or len({label(code) for code in self.responses}) < count:
            raise DdmxError(f"`responses` must list two or more, each once, not {self.responses}.")
        others = ["upper", "lower"]
        if self.negative_rt == "lower":
            others.append("negative_rt")
        if count > 2:
            others += ["stimulus_upper", "stimulus_signed"]
        if count and (given := [name for name in others if getattr(self, name)]):
            raise DdmxError(f"`responses` and `{given[0]}` both say what the codes mean. Give one.")
        return self
