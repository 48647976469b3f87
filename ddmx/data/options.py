"""The options of the reader. Every one is a plain value that TOML can hold."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError
from pydantic import model_validator as validator

from ddmx.errors import DdmxError, unknown


def as_list(value: Any) -> list[Any]:
    """Return a collection as a list, and a single value as a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | set | range) else [value]


Codes = Annotated[list[bool | int | float | str], BeforeValidator(as_list)]
Names = Annotated[list[str], BeforeValidator(as_list)]
Filter = Mapping[str, Any] | list[Mapping[str, Any]]


class Options(BaseModel):
    """Options that refuse a misspelt name by listing the valid ones."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given if isinstance(given, Mapping) else ():
            if name not in valid:
                raise unknown("option", name, valid)
        return given

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate ``given``, raising a `DdmxError` that names the option at fault."""
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), DdmxError):
                raise cause from None
            raise DdmxError(
                f"Option {first['loc'][0]!r} cannot hold {first['input']!r}. {first['msg']}."
            ) from None


class Recode(Options):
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


class History(Options):
    """Which lagged columns to make; see `ddmx.data.add_history`."""

    columns: Names | None = None
    lags: Annotated[list[PositiveInt], BeforeValidator(as_list)] = [1]
    within: Names | None = None
    counter: str | Literal[False] | None = None
    overwrite: bool = False


class TableOptions(Options):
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
