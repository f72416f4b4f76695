"""Options that all readers accept."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, check_integer
from spanwise.tfrecord_io._wire import MAX_RECORD_BYTES

_MAX_BATCH_SIZE = 1 << 30
_INTEGER_LIMITS = {
    "max_damaged": (0, 1 << 62),
    "max_record_bytes": (0, MAX_RECORD_BYTES),
    "batch_rows": (1, 1 << 24),
    "batch_bytes": (1, _MAX_BATCH_SIZE),
    "part_bytes": (1, 1 << 62),
}


@dataclass(frozen=True)
class TFXReadOptions:
    """Selects tfx-bsl's decoder instead of the native one. The result is the same."""

    batch_size: int = 2048
    """The number of records per call to the decoder."""
    auto_infer_schema: bool = True
    """Whether single-value features become scalar columns, if the reader unwraps them."""

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size, 1, _MAX_BATCH_SIZE)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How files are read. Every reader takes these fields as keyword arguments."""

    payload: Literal["auto", "example", "raw"] = "auto"
    """`auto` reads Examples and SequenceExamples, `example` ignores feature lists, and `raw`
    returns the bytes of each record in a column named `record`.
    """
    strict: bool = False
    """Whether a feature outside the schema is an error. Otherwise it is skipped."""
    on_damage: Literal["error", "skip"] = "error"
    max_damaged: int = 1000
    """The maximum number of damaged regions to skip in one file."""
    max_record_bytes: int = 1 << 30
    batch_rows: int = 65_536
    batch_bytes: int = 16 << 20
    """A batch holds the records that start within this many bytes."""
    part_bytes: int = 40 << 20
    """An uncompressed file is read in parallel, in parts of at most this size."""
    tfx: TFXReadOptions | None = None

    def __post_init__(self) -> None:
        check_choice("payload", self.payload, ("auto", "example", "raw"))
        check_choice("on_damage", self.on_damage, ("error", "skip"))
        check_choice("strict", self.strict, (False, True))
        for name, limits in _INTEGER_LIMITS.items():
            object.__setattr__(self, name, check_integer(name, getattr(self, name), *limits))
        if isinstance(self.tfx, Mapping):
            for name in self.tfx:
                check_choice("a tfx option", name, [field.name for field in fields(TFXReadOptions)])
            object.__setattr__(self, "tfx", TFXReadOptions(**self.tfx))
        elif not isinstance(self.tfx, TFXReadOptions | None):
            raise ConfigError(f"tfx must be a TFXReadOptions, not {self.tfx!r}")


READ_OPTION_NAMES = tuple(field.name for field in fields(ReadOptions))


def parse_read_options(options: Mapping[str, Any]) -> ReadOptions:
    for name in options:
        check_choice("a TFRecord option", name, READ_OPTION_NAMES)
    return ReadOptions(**options)
