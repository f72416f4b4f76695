"""`SpanMetrics`: the few numbers for each feature that the history keeps of a span."""

import base64
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np

from spanwise.validation._paths import parse_path
from spanwise.validation._statistics.dataset_view import Floats

_FORMAT_VERSION = 1


class Metric(IntEnum):
    """An index into a feature's metrics. The order is stored, so only append to it."""

    COUNT = 0  # The number of independent values.
    DISTINCT = 1
    # Fractions of the rows or values.
    MISSING = 2
    MODE_RATE = 3
    ZERO_RATE = 4
    MIN_RATE = 5
    MAX_RATE = 6
    UPPERCASE = 7
    LOWERCASE = 8
    DIGITS = 9
    PADDED = 10
    MISENCODED = 11
    NON_ASCII = 12
    PLACEHOLDERS = 13
    KNOWN_VALUES = 14  # This and the next two depend on the history, and are stored as NaN.
    KNOWN_PATTERNS = 15
    MIX_DISTANCE = 16
    # In the unit of the values. Dates and times are in seconds.
    MIN = 17
    MAX = 18
    LOW = 19  # The mean from the 5th to the 35th percentile.
    MIDDLE = 20  # From the 35th to the 65th.
    HIGH = 21  # From the 65th to the 95th.
    MODE = 22
    DEVIATION = 23
    GCD = 24  # The greatest common divisor, or 0 unless the values are integers.
    # Natural logarithms.
    MAGNITUDE = 25  # The mean of log(abs(value)) over the non-zero values.
    MAGNITUDE_DEVIATION = 26
    VALUE_SIZE = 27
    LIST_LENGTH = 28


RATES = slice(Metric.MISSING, Metric.MIX_DISTANCE + 1)
LOCATIONS = slice(Metric.MIN, Metric.HIGH + 1)

type Frequencies = Mapping[str, float]
"""The fraction of values for each hashed key."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SpanMetrics:
    """The summary of one delivery. `compute_span_metrics` builds it.

    Attributes:
        name: The span's name, or None for a delivery without one.
        row_count: The number of rows.
        file_count: The number of files.
        is_increment: Whether it is some files of a larger dataset, whose number may vary.
        duplicate_rate: The fraction of distinct rows that occur more than once. NaN if unknown.
        row_hashes: The smallest row hashes, in increasing order.
        digest: Of the statistics of the features that vary. Empty if few values are distinct.
        features: The dotted path of each row of `values`.
        values: A column for each `Metric`. NaN where it does not apply.
        frequent_values: By text feature, its most frequent values, trimmed and in lower case.
        frequent_patterns: By text feature, its most frequent patterns of words and separators.
        labels: By text feature, example values for messages. They are not stored.
    """

    name: str | None
    row_count: int
    file_count: int = 1
    is_increment: bool = False
    duplicate_rate: float = math.nan
    row_hashes: Sequence[int] = ()
    digest: str = ""
    features: Sequence[str] = field(repr=False)
    values: Floats = field(repr=False)
    frequent_values: Mapping[str, Frequencies] = field(repr=False)
    frequent_patterns: Mapping[str, Frequencies] = field(repr=False)
    labels: Mapping[str, Mapping[Metric, str]] = field(default_factory=dict, repr=False)

    def to_plain(self) -> dict[str, Any]:
        """Return every field as data for `core.serialize_value`, for a cache entry."""
        labels = {
            feature: {int(metric): text for metric, text in texts.items()}
            for feature, texts in self.labels.items()
        }
        return vars(self) | {"labels": labels}

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> SpanMetrics:
        """Invert `to_plain`."""
        labels = {
            feature: {Metric(index): text for index, text in texts.items()}
            for feature, texts in fields["labels"].items()
        }
        return replace(cls(**fields), labels=labels)

    def drop_columns(self, is_excluded: Callable[[str], bool]) -> SpanMetrics:
        """Return a copy with nothing that derives from a column for which `is_excluded` is true."""
        is_kept = [not is_excluded(parse_path(name)[0]) for name in self.features]
        if all(is_kept):
            return self
        kept = dict.fromkeys(
            name for name, keep in zip(self.features, is_kept, strict=True) if keep
        )
        return replace(
            self,
            duplicate_rate=math.nan,
            row_hashes=(),
            digest="",
            features=list(kept),
            values=self.values[is_kept],
            frequent_values={k: v for k, v in self.frequent_values.items() if k in kept},
            frequent_patterns={k: v for k, v in self.frequent_patterns.items() if k in kept},
            labels={},
        )


def serialize_history(history: Iterable[SpanMetrics]) -> dict[str, Any]:
    """Return `history` as JSON-compatible data."""
    records, features = [], None
    for span in history:
        record: dict[str, Any] = {
            "name": span.name,
            "rows": span.row_count,
            "files": span.file_count,
            "duplicate_rate": None if math.isnan(span.duplicate_rate) else span.duplicate_rate,
            "row_hashes": _encode_array(np.array(span.row_hashes, "<u8")),
            "digest": span.digest,
            "values": _encode_array(span.values.T.astype("<f8")),
            "frequent_values": span.frequent_values,
            "frequent_patterns": span.frequent_patterns,
        }
        if features != list(span.features):  # Otherwise they are those of the previous span.
            record["features"] = features = list(span.features)
        records.append(record)
    return {"format": _FORMAT_VERSION, "spans": records}


def parse_history(stored: Mapping[str, Any]) -> list[SpanMetrics]:
    """Invert `serialize_history`.

    Raises:
        ValueError: If `stored` is damaged or has an unknown format.
    """
    if stored["format"] != _FORMAT_VERSION:
        raise ValueError(f"the metric history has the unknown format {stored['format']!r}")
    history, features = [], list[str]()
    for record in stored["spans"]:
        features = record.get("features", features)
        rate = record["duplicate_rate"]
        span = SpanMetrics(
            name=record["name"],
            row_count=record["rows"],
            file_count=record["files"],
            duplicate_rate=math.nan if rate is None else rate,
            row_hashes=_decode_array(record["row_hashes"], "<u8").tolist(),
            digest=record["digest"],
            features=features,
            values=_decode_array(record["values"], "<f8").reshape(len(Metric), len(features)).T,
            frequent_values=record["frequent_values"],
            frequent_patterns=record["frequent_patterns"],
        )
        history.append(span)
    return history


def _encode_array(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _decode_array(text: str, dtype: str) -> np.ndarray:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)
    except zlib.error as error:
        raise ValueError(f"an array of the metric history is damaged: {error}") from error
