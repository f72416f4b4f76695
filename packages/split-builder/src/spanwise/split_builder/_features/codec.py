"""Conversion between record batches and serialized tf.Examples."""

import collections
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import (
    DataError,
    intern_types,
    make_columnless_batch,
    make_null_column_factory,
    select_fields,
)
from spanwise.core.arrow.nested import get_list_lengths, is_list, lengths_to_offsets, normalize_type
from spanwise.split_builder import _arrays
from spanwise.split_builder._features.base import FieldArrays, FieldSpec
from spanwise.split_builder._features.columns import ColumnCodec
from spanwise.split_builder._features.containers import FeaturesDict
from spanwise.split_builder._features.nested_nulls import NestedNullCodec
from spanwise.tfrecord_io import RESIDUAL_SUFFIX, ExampleEncoder, restore_float64

type Codec = ExampleCodec | ColumnCodec

_NULL_MARKER = "is_null"


class ExampleCodec:
    """Encodes and decodes the columns of `schema`. It is picklable and thread-safe.

    `residual_keys` lists the float32 features that are restored to float64 from residuals.
    `leaf_types` has the type of each inferred feature. Only those may have nulls inside lists.
    """

    def __init__(
        self,
        features: FeaturesDict,
        schema: pa.Schema,
        residual_keys: Collection[str] = (),
        leaf_types: Mapping[str, pa.DataType] | None = None,
    ) -> None:
        self.features, self.schema = features, schema
        self.residual_keys = frozenset(residual_keys)
        items = features.features.items()
        self._specs = {name: feature.get_field_specs(name) for name, feature in items}
        self._types = dict(zip(schema.names, intern_types(schema), strict=True))
        self._always_encoded = dict.fromkeys(n for n, feature in items if not feature.omits_nulls)
        specs = list(itertools.chain.from_iterable(self._specs.values()))
        fields = [field for spec in specs for field in _get_example_fields(spec)]
        self._float64_names = [_get_values_name(s) for s in specs if s.key in self.residual_keys]
        types = dict(fields)
        for name in self._float64_names:
            residual_type = pa.list_(pa.int64()) if is_list(types[name]) else pa.int64()
            fields.append((name + RESIDUAL_SUFFIX, residual_type))
        self._leaf_types = leaf_types or {}
        self._null_codecs = {
            name: NestedNullCodec(name, data_type)
            for name, data_type in self._types.items()
            if pa.types.is_nested(normalize_type(data_type))
        }
        for null_codec in self._null_codecs.values():
            fields += [(name, pa.list_(pa.int64())) for name in null_codec.index_names]
        counts = collections.Counter(name for name, _ in fields)
        if duplicates := [name for name, count in counts.items() if count > 1]:
            raise DataError(f"two columns would both be stored as {duplicates[0]!r}; rename one")
        self.stored_schema = pa.schema(fields)
        """The schema of the stored tf.Examples."""
        self._encoder: tuple[pa.Schema, ExampleEncoder] | None = None

    def select_columns(self, columns: Sequence[str]) -> ExampleCodec:
        schema = select_fields(self.schema, columns)
        features = {name: self.features.features[name] for name in schema.names}
        return ExampleCodec(FeaturesDict(features), schema, self.residual_keys, self._leaf_types)

    def encode(self, batch: pa.RecordBatch, framed: bool) -> pa.Array:
        """Return one record per row, or raise `FeatureValueError`. An absent column is null."""
        self.features.check_columns(batch)
        row_count = len(batch)
        make_nulls = make_null_column_factory(row_count)
        columns: dict[str, pa.Array | None] = dict(self._always_encoded)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            # In sparse data, nearly every column of a batch is all nulls.
            if column.null_count < row_count or name in columns:
                columns[name] = column
        stored: FieldArrays = {}
        for name, column in columns.items():
            values = make_nulls(self._types[name]) if column is None else column
            if name in self._null_codecs and self._specs[name][0].key in self._leaf_types:
                values, index_fields = self._null_codecs[name].fill(values, self._leaf_types)
                stored |= index_fields
            arrays = self.features.features[name].encode(values, name)
            for spec in self._specs[name]:
                stored |= _encode_field(spec, arrays[spec.key])
        examples = pa.record_batch(stored) if stored else make_columnless_batch(row_count)
        cached = self._encoder
        if cached is None or cached[0] != examples.schema:
            encoder = ExampleEncoder(examples.schema, omit_zero_residuals=True)
            cached = self._encoder = examples.schema, encoder
        return cached[1].encode(examples, framed=framed)

    def decode(self, examples: pa.RecordBatch) -> pa.RecordBatch:
        """Return the original columns of `examples`, a batch of `stored_schema`."""
        if not len(self.schema):
            return examples.select([])
        stored = dict(zip(examples.schema.names, examples.columns, strict=True))
        row_count, columns = len(examples), []
        for name in self._float64_names:
            if stored[name].null_count < row_count:
                values, residuals = stored[name], stored[name + RESIDUAL_SUFFIX]
                stored[name] = restore_float64(name, values, residuals, zeros_omitted=True)
        make_nulls = make_null_column_factory(row_count)
        for name, data_type in self._types.items():
            if name in self._always_encoded or stored[name].null_count < row_count:
                columns.append(self._decode_column(name, stored))
            else:
                columns.append(make_nulls(data_type))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _decode_column(self, name: str, stored: FieldArrays) -> pa.Array:
        feature, null_codec = self.features.features[name], self._null_codecs.get(name)
        arrays = {spec.key: _decode_field(spec, stored) for spec in self._specs[name]}
        if null_codec and (filled_type := null_codec.get_filled_type(stored)) is not None:
            return null_codec.restore(feature.decode(arrays, name, filled_type), stored)
        return feature.decode(arrays, name, self._types[name])


def _get_length_names(spec: FieldSpec) -> list[str]:
    return [f"{spec.key}/ragged_row_lengths_{level}" for level in range(spec.sequence_rank - 1)]


def _get_values_name(spec: FieldSpec) -> str:
    return f"{spec.key}/ragged_flat_values" if spec.sequence_rank > 1 else spec.key


def _get_example_fields(spec: FieldSpec) -> list[tuple[str, pa.DataType]]:
    is_scalar = not spec.shape and not spec.sequence_rank
    fields = [(_get_values_name(spec), spec.value_type if is_scalar else pa.list_(spec.value_type))]
    fields += [(name, pa.list_(pa.int64())) for name in _get_length_names(spec)]
    return fields + [(f"{spec.key}/{_NULL_MARKER}", pa.bool_())] * spec.is_required


def _encode_field(spec: FieldSpec, array: pa.Array) -> FieldArrays:
    if spec.is_required and array.null_count:
        # TFDS ignores this extra field, which distinguishes a null list from an empty one.
        markers = pc.if_else(array.is_null(), True, None)
        return {spec.key: array.fill_null(b""), f"{spec.key}/{_NULL_MARKER}": markers}
    stored = {}
    for name in _get_length_names(spec):
        lengths = pa.array(get_list_lengths(array.flatten()))
        offsets, mask = _arrays.get_list_offsets(array), _arrays.get_null_mask(array)
        stored[name] = _arrays.make_lists(offsets, lengths, mask)
        array = _arrays.merge_list_levels(array)
    if spec.sequence_rank and is_list(array.type.value_type):
        array = _arrays.merge_list_levels(array)
    return stored | {_get_values_name(spec): array}


def _decode_field(spec: FieldSpec, stored: FieldArrays) -> pa.Array:
    values = stored[_get_values_name(spec)]
    if spec.is_required:
        return pc.if_else(stored[f"{spec.key}/{_NULL_MARKER}"].is_valid(), None, values)
    if not spec.sequence_rank:
        return values
    items, size = values.flatten(), math.prod(filter(None, spec.shape))
    if spec.shape:
        items = _arrays.make_lists(np.arange(0, len(items) + 1, size), items)
    offsets = _arrays.get_list_offsets(values) // size
    for name in reversed(_get_length_names(spec)):
        items = _arrays.make_lists(lengths_to_offsets(np.asarray(stored[name].flatten())), items)
        offsets = _arrays.get_list_offsets(stored[name])
    return _arrays.make_lists(offsets, items, _arrays.get_null_mask(values))
