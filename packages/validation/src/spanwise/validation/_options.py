"""User options. Every class also accepts the dicts and lists that YAML produces."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT, INT

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, check_integer, check_number, format_suggestion
from spanwise.validation._finding import KINDS, Severity
from spanwise.validation._formatting import to_json_scalar

FEATURE_TYPES = {"int": INT, "float": FLOAT, "string": BYTES, "bytes": BYTES}
_SEVERITY_CHOICES = ("error", "warning", "ignore")


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """The requirements on one feature. A field that is None keeps the schema's setting.

    Raises:
        ConfigError: If a field has an invalid value, or a minimum is above its maximum.
    """

    type: str | None = None
    """`int`, `float`, `string` or `bytes`."""
    min: float | None = None
    max: float | None = None
    allow_nan: bool | None = None
    allow_inf: bool | None = None
    values: Sequence[str | float] | None = None
    min_domain_mass: float | None = None
    """The fraction of values that must be allowed ones. With `values`, the default is 1."""
    presence: float | None = None
    """The fraction of rows that must have the feature: 1 (or True) for all, 0 if it is optional."""
    unique: bool | None = None
    min_distinct: int | None = None
    max_distinct: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    not_in_environment: Sequence[str] | None = None
    drift: float | None = None
    """This feature's drift threshold, or False to exclude it from the default drift checks."""
    severity: str | None = None
    """`error`, `warning` or `ignore`, for every finding on this feature."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if value is not None:
                object.__setattr__(self, name, _parse_constraint_field(name, value))
        for suffix in ("", "_distinct", "_length"):
            low, high = getattr(self, "min" + suffix), getattr(self, "max" + suffix)
            if low is not None and high is not None and low > high:
                raise ConfigError(f"min{suffix} ({low}) is above max{suffix} ({high})")


@dataclass(frozen=True, kw_only=True)
class DriftOptions:
    """Settings of the default drift checks, which run if there are previous statistics.

    Raises:
        ConfigError: If a field is outside its range.
    """

    enabled: bool = True
    threshold: float = 0.1
    """The minimum distance between two distributions, from 0 to 1, that gives a warning."""
    significance: float = 0.01
    """The probability of any warning, over all features, for two samples of one population."""
    row_count_ratio: float | None = None
    """The maximum ratio between the row count and the typical one. None uses the history."""

    def __post_init__(self) -> None:
        check_choice("drift.enabled", self.enabled, (True, False))
        for name in ("threshold", "significance"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value <= 1:
                raise ConfigError(f"drift.{name} must be above 0 and at most 1, not {value!r}")
        if self.row_count_ratio is not None:
            check_number("drift.row_count_ratio", self.row_count_ratio, 1)


@dataclass(frozen=True)
class RowCheck:
    """A user-defined check on rows.

    Args:
        function: Takes a record batch and returns one boolean per row. True and null pass, as in
            SQL's CHECK. It must be picklable to run on a distributed runner.
        name: The name in findings. The default is the function's name.
        columns: The columns that `function` reads, or None for all.
        severity: `error` or `warning`.

    Raises:
        ConfigError: If an argument is invalid.
    """

    function: Callable[[pa.RecordBatch], Any]
    name: str = ""
    columns: Sequence[str] | None = None
    severity: Severity = "error"

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ConfigError(f"a row check must be a function, not {self.function!r}")
        check_choice("a row check's severity", self.severity, ("error", "warning"))
        object.__setattr__(self, "name", self.name or get_function_name(self.function))
        if self.columns is not None:
            object.__setattr__(self, "columns", _to_tuple("columns", self.columns))


@dataclass(frozen=True, init=False)
class ValidationOptions:
    """The settings of a validation.

    Args:
        constraints: A `Constraint`, or a dict of its fields, for each feature name.
        environment: One of the schema's environments.
        checks: Functions of `(statistics, previous)`, each a `DatasetFeatureStatistics` (the second
            may be None). They return None or True to pass; otherwise False, messages or findings.
        row_checks: Each is a `RowCheck`, a dict of its fields, or only its function.
        drift: `DriftOptions`, a dict of its fields, or False to disable the default drift checks.
        severities: `error`, `warning` or `ignore` for each kind of finding.
        num_examples: The maximum number of example rows in a finding.

    Raises:
        ConfigError: If an argument is invalid, or names an unknown setting or kind.
    """

    constraints: Mapping[str, Constraint] = field(hash=False)
    environment: str | None
    checks: Sequence[Callable[..., Any]]
    row_checks: Sequence[RowCheck]
    drift: DriftOptions
    severities: Mapping[str, str] = field(hash=False)
    num_examples: int

    def __init__(
        self,
        *,
        constraints: Mapping[str, Any] | None = None,
        environment: str | None = None,
        checks: Iterable[Callable[..., Any]] = (),
        row_checks: Iterable[Any] = (),
        drift: DriftOptions | Mapping[str, Any] | bool = True,
        severities: Mapping[str, str] | None = None,
        num_examples: int = 5,
    ) -> None:
        checks = _to_tuple("checks", checks)
        if invalid := [check for check in checks if not callable(check)]:
            raise ConfigError(f"a check must be a function, not {invalid[0]!r}")
        severities = _to_dict("severities", severities)
        for kind, severity in severities.items():
            if kind not in KINDS:
                hint = format_suggestion(kind, KINDS)
                raise ConfigError(f"severities: unknown kind {kind!r}{hint}")
            check_choice(f"severities.{kind}", severity, _SEVERITY_CHOICES)
        drift = {"enabled": drift} if isinstance(drift, bool) else drift
        vars(self).update(
            constraints=parse_constraints(constraints),
            environment=environment,
            checks=checks,
            row_checks=tuple(
                RowCheck(check) if callable(check) else _parse_fields(RowCheck, check, "row_checks")
                for check in _to_tuple("row_checks", row_checks)
            ),
            drift=_parse_fields(DriftOptions, drift, "drift"),
            severities=severities,
            num_examples=check_integer("num_examples", num_examples, 0),
        )


def parse_constraints(constraints: Mapping[str, Any] | None) -> dict[str, Constraint]:
    return {
        str(name): _parse_fields(Constraint, fields, f"constraints.{name}")
        for name, fields in _to_dict("constraints", constraints).items()
    }


def get_function_name(function: Callable[..., Any]) -> str:
    unwrapped = getattr(function, "func", function)  # Hydra passes a functools.partial.
    return getattr(unwrapped, "__name__", type(unwrapped).__name__)


def _parse_constraint_field(name: str, value: Any) -> Any:
    match name:
        case "values" | "not_in_environment":
            return _to_tuple(name, value)
        case "min_distinct" | "max_distinct" | "min_length" | "max_length":
            return check_integer(name, value, 0)
        case "type":
            check_choice(name, value, FEATURE_TYPES)
        case "severity":
            check_choice(name, value, _SEVERITY_CHOICES)
        case "allow_nan" | "allow_inf" | "unique":
            check_choice(name, value, (True, False))
        case _ if not isinstance(value, bool):  # A boolean is a valid number: 0 or 1.
            check_number(name, value, *(() if name in ("min", "max") else (0, 1)))
    return to_json_scalar(value)


def _parse_fields[Options](cls: type[Options], fields: Any, config_key: str) -> Options:
    """Build `cls` from a mapping of its fields. Error messages start with `config_key`."""
    if isinstance(fields, cls):
        return fields
    fields, names = _to_dict(config_key, fields), cls.__annotations__
    for name in fields:
        if name not in names:
            hint = format_suggestion(name, names) or f"; the settings are {', '.join(names)}"
            raise ConfigError(f"{config_key}: unknown setting {name!r}{hint}")
    try:
        return cls(**fields)
    except (ConfigError, TypeError) as error:
        raise ConfigError(f"{config_key}: {error}") from error


def _to_dict(name: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ConfigError(f"{name} must be a mapping, not {value!r}")
    return dict(value or {})


def _to_tuple(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} must be a list, not {value!r}")
    return tuple(value)
