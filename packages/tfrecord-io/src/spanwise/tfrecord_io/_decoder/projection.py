"""The features that a decoder returns, and their expected kinds."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from spanwise.core import Columns
from spanwise.tfrecord_io._decoder.type_inference import TypeHints
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._options import ReadOptions
from spanwise.tfrecord_io._records.record_array import RecordArray
from spanwise.tfrecord_io._schema.feature_layout import feature_layouts
from spanwise.tfrecord_io._schema.presence_markers import list_marker_layouts
from spanwise.tfrecord_io._schema.residuals import RESIDUAL_SUFFIX, FeatureKey
from spanwise.tfrecord_io._wire import PADDING, SEQUENCE_COLUMN, Kind, encode_bytes_field

NOT_AN_EXAMPLE = (
    "the record is not a tf.Example or SequenceExample; "
    "read its bytes with iter_records() or payload='raw', or inspect it with pipeline=inspect"
)
NOT_IN_SCHEMA = "is not in the schema; add it, or read with strict=False"


@dataclass(frozen=True)
class FeatureSpec:
    """A feature that is known before any record is read."""

    name: str
    in_sequence: bool = False
    is_selected: bool = True
    kinds: tuple[Kind, ...] = ("bytes", "float", "int64")
    known_kind: Kind | None = None
    is_list: bool = False
    """Whether it is a list column even if every cell has one value."""

    def make_kind_error(self, row: int, actual: Kind | None, previous: Kind | None) -> RowError:
        allowed = " or ".join(self.kinds) or "null"
        expected = f"{previous} in previous records" if previous else f"the schema says {allowed}"
        return RowError(row, self.name, f"holds {actual} values, but {expected}")


@dataclass(frozen=True)
class Projection:
    """The features that a decoder returns, and how it checks and shapes them."""

    features: Sequence[FeatureSpec] = ()
    all_features: bool = True
    """Whether features that are not in `features` are also returned."""
    all_sequences: bool = True
    reads_sequences: bool = True
    strict: bool = False
    unwrap: bool = False
    checks_payload: bool = True
    float64_keys: Sequence[FeatureKey] = ()
    """The float features that are float64 even in a batch that has none of their residuals."""

    @functools.cached_property
    def name_record(self) -> RecordArray:
        """A record that contains the name of each of `features`, without a value."""
        record = bytearray()
        for feature in self.features:
            entry = encode_bytes_field(1, encode_bytes_field(1, feature.name.encode()))
            record += encode_bytes_field(1 + feature.in_sequence, entry)
        return RecordArray.from_binary([bytes(record), bytes(PADDING)])[:1]


def project_schema(schema: pa.Schema, columns: Columns, options: ReadOptions) -> Projection:
    selected_names = set(schema.names if columns is None else columns)
    features, float64_keys = [], []
    layouts = feature_layouts(schema)
    keys = {(layout.in_sequence, layout.name) for layout in layouts}
    markers = [marker for marker in list_marker_layouts(schema) if (False, marker.name) not in keys]
    for layout in layouts + markers:
        kinds: tuple[Kind, ...] = () if layout.kind is None else (layout.kind,)
        if layout.value_type == pa.float64():
            kinds += ("bytes",)
        is_selected, is_list = layout.path[0] in selected_names, layout.shape != ()
        spec = FeatureSpec(layout.name, layout.in_sequence, is_selected, kinds, None, is_list)
        features.append(spec)
        residual_name = layout.name + RESIDUAL_SUFFIX
        if layout.kind != "float" or (layout.in_sequence, residual_name) in keys:
            continue
        is_restored = is_selected and layout.value_type == pa.float64()
        if is_restored:
            float64_keys.append((layout.in_sequence, layout.name))
        if is_restored or options.strict:
            spec = replace(spec, name=residual_name, is_selected=is_restored, kinds=("int64",))
            features.append(spec)
    projection = _make_projection(options, features, float64_keys)
    return replace(projection, strict=options.strict, unwrap=True)


def project_without_schema(
    columns: Columns, options: ReadOptions, unwrap: bool, hints: TypeHints
) -> Projection:
    names = dict.fromkeys(hints.list_names if columns is None else columns)
    names |= dict.fromkeys(name + RESIDUAL_SUFFIX for name in columns or ())
    all_sequences = columns is None or SEQUENCE_COLUMN in names
    names.pop(SEQUENCE_COLUMN, None)
    list_names = set(hints.list_names)
    features = [FeatureSpec(name, is_list=name in list_names) for name in names]
    if all_sequences:
        kinds = hints.sequence_kinds
        features += (FeatureSpec(name, True, known_kind=kinds[name]) for name in kinds)
    base = _make_projection(options, features, [(False, name) for name in hints.float64_names])
    return replace(base, unwrap=unwrap, all_features=columns is None, all_sequences=all_sequences)


def _make_projection(
    options: ReadOptions, features: Sequence[FeatureSpec], float64_keys: Sequence[FeatureKey]
) -> Projection:
    is_auto = options.payload == "auto"
    base = Projection(features, False, False, reads_sequences=is_auto, checks_payload=is_auto)
    return replace(base, float64_keys=float64_keys)
