"""The top-level feature of a dataset, which always has one child for each column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.nested import get_list_lengths, is_list, normalize_array
from spanwise.split_builder._features.base import Feature, FeatureValueError
from spanwise.split_builder._features.containers import FeaturesDict, Sequence, to_feature


class SequenceColumns(FeaturesDict):
    """A top-level `sequence` of dicts. TFDS stores it as one sequence for each field."""

    def __init__(self, sequence: Sequence) -> None:
        fields = sequence.feature.items()
        super().__init__({name: Sequence(child, sequence.length) for name, child in fields})
        self.sequence = sequence

    def take_snapshot(self, value: Any, key: str) -> Any:
        items = self.sequence.take_snapshot(value, key)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise FeatureValueError(key, "is a sequence of dicts, but got other values")
        if unknown_names := set().union(*items) - self.keys():
            raise FeatureValueError(key, f"has no field {min(map(str, unknown_names))!r}")
        return {name: [item.get(name) for item in items] for name in self}

    def add_columns(self, columns: Mapping[str, Feature]) -> FeaturesDict:
        if unknown_names := columns.keys() - self.keys():
            raise DataError(f"the top-level sequence has no field {min(unknown_names)!r}")
        return self

    def check_columns(self, batch: pa.RecordBatch) -> None:
        columns = map(normalize_array, batch.columns)
        lengths = [get_list_lengths(column) for column in columns if is_list(column.type)]
        lengths += [np.zeros(len(batch), np.int64)] * (len(lengths) < len(self))
        if any((other != lengths[0]).any() for other in lengths):
            raise FeatureValueError("", "is a sequence, so its columns must be equally long lists")


def to_root_feature(declaration: Any) -> FeaturesDict:
    """Return the columns that `declaration`, a dict or a sequence of dicts, declares."""
    feature = to_feature(declaration) if isinstance(declaration, Feature | Mapping) else None
    if isinstance(feature, Sequence) and isinstance(feature.feature, FeaturesDict):
        return SequenceColumns(feature)
    if not isinstance(feature, FeaturesDict):
        raise ConfigError(
            "features must be a dict, a FeaturesDict or a Sequence of one, "
            f"not a {type(declaration).__name__}"
        )
    return feature
