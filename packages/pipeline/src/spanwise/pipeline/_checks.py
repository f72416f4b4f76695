"""The `validation` config group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from spanwise.validation import ValidationOptions


@dataclass(frozen=True, kw_only=True)
class Checks:
    """What to validate, and when to fail. `conf/validation/default.yaml` explains each option."""

    schema: str | None = None
    fail_on: Literal["error", "warning", "never"] = "error"
    accept: bool = False
    skip_failed_spans: bool = False
    require_new_spans: bool = False
    quarantine: bool = False
    max_quarantined: float = 0.05
    environment: str | None = None
    constraints: Mapping[str, Any] | None = None
    severities: Mapping[str, str] | None = None
    drift: Any = True
    checks: Sequence[Callable[..., Any]] = ()
    row_checks: Sequence[Callable[..., Any]] = ()
    num_examples: int = 5
    options: ValidationOptions = field(init=False)

    def __post_init__(self) -> None:
        options = ValidationOptions(
            environment=self.environment,
            constraints=self.constraints or {},
            severities=self.severities or {},
            drift=self.drift,
            checks=self.checks,
            row_checks=self.row_checks,
            num_examples=self.num_examples,
        )
        object.__setattr__(self, "options", options)
