"""The buffer that holds Python examples until they are converted to Arrow columns."""

import operator
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.copying import SCALAR_TYPES, copy_value
from spanwise.split_builder._features.root import SequenceColumns, to_root_feature
from spanwise.split_builder._features.to_arrow import convert_columns, convert_dicts


class ExampleTypeError(TypeError):
    """An example is not a mapping."""


class ExampleBuffer:
    """Buffers snapshots of examples until they are converted to columns.

    While all examples have the names of the first, their values are stored in one flat list. That
    is several times faster than copying each dict, and adds no work for the garbage collector.
    """

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = root = to_root_feature(features)
        self._sequence = root if isinstance(root, SequenceColumns) else None
        self._scalar_names: set[Any] = set()
        self.clear()

    def clear(self) -> None:
        self._names: list[Any] = []
        self._width = -1
        self._flat_values: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []

    def add(self, example: Any) -> None:
        """Append `example`, or raise `ExampleTypeError` or `FeatureValueError`."""
        if type(example) is dict and len(example) == self._width:
            flat_values = self._flat_values
            try:
                flat_values += self._get_values(example)
            except KeyError:
                return self._add_irregular(example)
            for index in self._mutable_indices:
                flat_values[index] = copy_value(flat_values[index])
            for index, name, feature in self._converted_columns:
                flat_values[index] = feature.take_snapshot(flat_values[index], name)
            return None
        return self._add_irregular(example)

    def to_columns(self, count: int) -> dict[str, pa.Array]:
        """Return the first `count` examples as columns, or raise `FeatureValueError`."""
        if self._dicts:
            return convert_dicts(self._dicts[:count], self._features, "")
        values, width = self._flat_values, self._width
        columns = ((name, values[i : count * width : width]) for i, name in enumerate(self._names))
        return convert_columns(columns, self._features, "")

    def _add_irregular(self, example: Any) -> None:
        if self._sequence is not None:
            return self._dicts.append(self._sequence.take_snapshot(example, ""))
        if not isinstance(example, Mapping):
            raise ExampleTypeError(f"an example is a {type(example).__name__}")
        if not self._flat_values and not self._dicts and type(example) is dict and len(example) > 1:
            self._start_flat_list(example)
            return self.add(example)
        if self._flat_values:
            rows = zip(*[iter(self._flat_values)] * self._width, strict=True)
            self._dicts = [dict(zip(self._names, row, strict=True)) for row in rows]
            self._flat_values, self._width = [], -1
        return self._dicts.append(self._features.take_snapshot(example, ""))

    def _start_flat_list(self, example: dict[Any, Any]) -> None:
        """Use the names of `example` for the flat list. Scalar columns need no snapshots."""
        self._names, self._width = list(example), len(example)
        self._get_values = operator.itemgetter(*self._names)
        self._mutable_indices: list[int] = []
        self._converted_columns: list[tuple[int, str, Feature]] = []
        for index, (name, value) in enumerate(example.items(), -self._width):
            if name in self._features and self._features[name].converts_values:
                self._converted_columns.append((index, name, self._features[name]))
            elif type(value) in SCALAR_TYPES:
                self._scalar_names.add(name)
            elif name not in self._scalar_names:
                self._mutable_indices.append(index)
