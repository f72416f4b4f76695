"""Inference of a schema from statistics, and its extension with accepted data."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT, INT, STRUCT, Feature, Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.core.options import check_integer
from spanwise.stats import BYTES_PLACEHOLDER, LARGE_PLACEHOLDER
from spanwise.validation._paths import find_path
from spanwise.validation._predicates.columns import try_cast
from spanwise.validation._schema import accessors, tags
from spanwise.validation._schema.consistency import is_domain_compatible
from spanwise.validation._statistics import monotonic_features
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats, Statistics
from spanwise.validation._statistics.distribution import Distribution
from spanwise.validation._statistics.significance import MIN_SAMPLE_SIZE

type SchemaTransformation = Callable[[Schema, DatasetFeatureStatistics], Schema]

_MAX_REQUIRED_FRACTION = 0.9  # This cap ensures that a rare exception is never an error.
_EXCEPTION_MARGIN = 20  # The additional exceptions that another sample of equal size may contain.
_MIN_COMMON_FRACTION = 0.2
_MIN_CONSTANT_COUNT = 3
_MAX_EXTENDED_DOMAIN_SIZE = 1000
_PLACEHOLDERS = (BYTES_PLACEHOLDER, LARGE_PLACEHOLDER)
_TRUE_STRINGS = {"TRUE", "true", "SET", "set", "1", ""}
_FALSE_STRINGS = {"FALSE", "false", "CLEAR", "clear", "0"}


def infer_schema(
    statistics: Statistics,
    infer_feature_shape: bool | None = None,
    max_string_domain_size: int = 100,
    schema_transformations: Iterable[SchemaTransformation] | None = None,
    *,
    strict: bool = False,
) -> Schema:
    """Infer a schema that accepts `statistics`, and other samples of the same data without error.

    Args:
        infer_feature_shape: Give a fixed `shape` to each feature that always has the same number of
            values, which makes one null an error. The default is the value of `strict`.
        max_string_domain_size: The maximum number of values in an inferred string domain.
        schema_transformations: Functions to apply in order. Each takes the schema and the
            statistics of all rows, and returns a schema.
        strict: Infer as TFDV does: forbid everything that was not observed.

    Raises:
        ConfigError: If `max_string_domain_size` is not a non-negative integer.
        TypeError: If a transformation does not return a schema.
    """
    max_domain_size = check_integer("max_string_domain_size", max_string_domain_size, 0)
    infer_shapes = strict if infer_feature_shape is None else infer_feature_shape
    dataset = DatasetView(statistics)
    schema = SchemaBuilder(dataset, infer_shapes, max_domain_size, strict).build()
    for transform in schema_transformations or ():
        schema = transform(schema, dataset.proto)
        if not isinstance(schema, Schema):
            raise TypeError(f"a schema transformation returned {schema!r}, not a Schema")
    return schema


def next_schema(schema: Schema | None, statistics: Statistics) -> Schema:
    """Return the schema for the next run, after `statistics` have been accepted.

    Inferred constraints are extended with new columns, values, types and lengths. Declared ones do
    not change, and presence is never lowered, so that a gradual decline is still detected. If
    `schema` is None, the result is `infer_schema(statistics)`.
    """
    builder = SchemaBuilder(DatasetView(statistics))
    if schema is None:
        return builder.build()
    schema = accessors.copy_schema(schema)
    shared_domains = accessors.get_shared_domains(schema)
    for path, feature in accessors.get_active_features(schema, None).items():
        view = builder.dataset.features.get(path)
        if view and view.total_values:
            domain = accessors.resolve_domain(feature, shared_domains)
            builder.extend_feature(schema, feature, domain, view)
    if tags.get_tag(schema, "inferred"):
        builder.add_features(schema)
    return schema


def add_named_features(schema: Schema, dataset: DatasetView, names: Iterable[str]) -> None:
    """Infer and add each of the features `names` that `dataset` has and `schema` lacks."""
    declared = dict(iter_features(schema)) if names else {}
    for name in names:
        if not find_path(name, declared) and (path := find_path(name, dataset.features)):
            SchemaBuilder(dataset).add_features(schema, path)


@dataclass(frozen=True)
class SchemaBuilder:
    """Writes the features of one schema from a dataset's statistics."""

    dataset: DatasetView
    infer_shapes: bool = False
    max_domain_size: int = 100
    strict: bool = False
    # Caches, without which inference on wide data would be slow or quadratic.
    _domain_names: set[str] = field(default_factory=set, init=False)
    _structures: dict[Any, Feature] = field(default_factory=dict, init=False)

    def build(self) -> Schema:
        schema = Schema()
        tags.set_tag(schema, "inferred", None if self.strict else True)
        self.add_features(schema)
        return schema

    def add_features(self, schema: Schema, target: Path = ()) -> None:
        """Add the features that `schema` lacks: all, or `target` and its ancestors and children."""
        features = dict(iter_features(schema))
        for path in sorted(self.dataset.features, key=len):
            if path in features or path[: len(target)] != target[: len(path)]:
                continue
            parent, view = features.get(path[:-1]), self.dataset.features[path]
            if len(path) > 1 and (parent is None or parent.type != STRUCT):
                continue
            container = parent.struct_domain if parent else schema
            features[path] = feature = container.feature.add(name=path[-1])
            if view.proto.HasField("validation_derived_source"):
                mark_derived(feature, view)
            feature.MergeFrom(self._infer_structure(view))
            self._set_domain_and_tags(schema, feature, view)

    def extend_feature(
        self, schema: Schema, feature: Feature, domain: accessors.Domain, view: FeatureStats
    ) -> None:
        """Extend the inferred constraints of `feature`, so that they also accept `view`."""
        is_unconstrained = domain is None and not feature.WhichOneof("shape_type")
        if tags.is_type_unknown(feature) and is_unconstrained:
            self._set_type_and_lengths(feature, view)
            self._set_domain_and_tags(schema, feature, view)
            return
        if tags.is_type_inferred(feature) and domain is None:
            if (feature.type, view.schema_type) == (INT, "FLOAT"):
                feature.type = FLOAT
                tags.set_tag(feature, "inferred_type", "FLOAT")
            if "domain_info" in view.custom and not feature.HasField("domain"):
                set_detected_domain(feature, view)
        if tags.get_tag(feature, "inferred_range"):
            _extend_range_tag(feature, view)
        if tags.get_tag(feature, "inferred_lengths"):
            _clear_violated_lengths(feature, view)
        if isinstance(domain, schema_pb2.StringDomain) and tags.is_domain_inferred(feature):
            unseen = view.value_counts().keys() - {*domain.value, *_PLACEHOLDERS}
            if len(domain.value) + len(unseen) <= _MAX_EXTENDED_DOMAIN_SIZE:
                domain.value.extend(sorted(unseen))

    def _infer_structure(self, view: FeatureStats) -> Feature:
        """Infer presence, type and lengths, which depend only on counts that features may share."""
        counts = view.common.SerializeToString(), view.num_nan, view.num_null_values
        key = view.path[:-1], view.schema_type, counts
        if key not in self._structures:
            self._structures[key] = feature = Feature()
            self._set_presence(feature, view)
            self._set_type_and_lengths(feature, view)
        return self._structures[key]

    def _set_presence(self, feature: Feature, view: FeatureStats) -> None:
        dataset, path, presence = self.dataset, view.path, feature.presence
        present, total = dataset.get_presence(path)
        present = 0 if view.is_all_nan else present
        is_always_present = present > 0 and present >= total
        if dataset.is_weighted and dataset.get_presence(path, weighted=True)[0] < 1:
            present = 0
        if self.strict:
            presence.min_count = int(present > 0)
        else:
            # A field of a rare struct is rare, even if the struct always has it.
            row_count = min(dataset.get_presence(path[: n + 1])[0] for n in range(len(path)))
            is_common = min(row_count, present) >= _MIN_COMMON_FRACTION * dataset.row_count
            is_in_all_rows = is_always_present and present > 0 and row_count >= dataset.row_count
            presence.min_count = int((is_common and present >= 10) or is_in_all_rows)
        if is_always_present and (self.strict or (self.infer_shapes and _has_fixed_shape(view))):
            presence.min_fraction = 1.0
        elif is_always_present and presence.min_count and _get_min_fraction(0, present):
            presence.min_fraction = _get_min_fraction(0, present)
        if presence.min_count and not self.strict and presence.min_fraction < 1:
            tags.set_tag(feature, "inferred_presence", tags.get_presence(feature))

    def _set_type_and_lengths(self, feature: Feature, view: FeatureStats) -> None:
        feature.type = schema_pb2.FeatureType.Value(view.schema_type)
        if not view.common.num_non_missing:
            return
        levels = view.nesting_levels
        allows_shape = feature.presence.min_fraction == 1 and feature.type != STRUCT
        if self.infer_shapes and allows_shape and _has_fixed_shape(view):
            for level in levels:
                feature.shape.dim.add(size=level.max_num_values)
        else:
            self.set_length_bounds(feature, view)

    def set_length_bounds(self, feature: Feature, view: FeatureStats) -> None:
        """Infer the `value_count` of `feature`, or its `value_counts` if lists are nested."""
        levels = view.nesting_levels
        length_bounds = [schema_pb2.ValueCount() for _ in levels]
        for bounds, level in zip(length_bounds, levels, strict=True):
            min_length, max_length = level.min_num_values, level.max_num_values
            # A few lists can have equal lengths by chance.
            is_reliable = self.strict or level.num_non_missing >= MIN_SAMPLE_SIZE or max_length == 1
            if 0 < min_length == max_length and is_reliable:
                bounds.min = bounds.max = min_length
            elif min_length > 0 and self.strict:
                bounds.min = 1
        if len(length_bounds) > 1:
            feature.value_counts.value_count.extend(length_bounds)
        elif length_bounds[0].ByteSize():
            feature.value_count.CopyFrom(length_bounds[0])
        if not self.strict and any(lengths := tags.get_fixed_lengths(feature)):
            tags.set_tag(feature, "inferred_lengths", lengths)

    def _set_domain_and_tags(self, schema: Schema, feature: Feature, view: FeatureStats) -> None:
        if feature.type == STRUCT:
            feature.struct_domain.SetInParent()
        elif view.total_values:
            self._set_domain(schema, feature, view)
        if not self.strict:
            is_unknown = feature.type == BYTES and not view.total_values
            type_name = "unknown" if is_unknown else view.schema_type
            tags.set_tag(feature, "inferred_type", type_name)
            _extend_range_tag(feature, view)

    def _set_domain(self, schema: Schema, feature: Feature, view: FeatureStats) -> None:
        if "domain_info" in view.custom:
            set_detected_domain(feature, view)
        elif feature.type == INT and self._is_boolean(view):
            feature.bool_domain.SetInParent()
        elif feature.type == BYTES and view.is_text and view.lists_all_values:
            counts = view.value_counts()
            if not (self.strict and _try_set_parsed_domain(feature, list(counts))):
                self._set_string_domain(schema, feature, view, counts)

    def _is_boolean(self, view: FeatureStats) -> bool:
        if self.strict:
            return view.min is not None and view.min >= 0 and view.max == 1
        # Integers that have only been 0 or 1 may be counts.
        return bool(view.arrow_type == pa.bool_())

    def _set_string_domain(
        self, schema: Schema, feature: Feature, view: FeatureStats, counts: dict[str, float]
    ) -> None:
        if not 0 < len(counts) <= self.max_domain_size:
            return
        if not self.strict:
            singleton_count = sum(count == 1 for count in counts.values())
            total, sample_size = view.total_values, self.dataset.get_sample_size(view)
            if singleton_count > total / 2 or monotonic_features.is_time_dependent(view, counts):
                return
            # The Good-Turing estimate: unseen values are as frequent as those that occurred once.
            mass = _get_min_fraction(3 * singleton_count * sample_size / total, sample_size)
            if sample_size < _MIN_COMMON_FRACTION * self.dataset.row_count:
                mass = 0.0  # In another sample of a rare feature, one new value may be a majority.
            feature.distribution_constraints.min_domain_mass = mass
            tags.set_tag(feature, "inferred_domain_mass", mass)
        if len(self._domain_names) != len(schema.string_domain):
            self._domain_names.update(domain.name for domain in schema.string_domain)
        feature.domain = view.name
        while feature.domain in self._domain_names:
            feature.domain += "_"
        self._domain_names.add(feature.domain)
        schema.string_domain.add(name=feature.domain, value=sorted(counts))


def _get_min_fraction(exception_count: float, row_count: float) -> float:
    """Return the fraction of rows to require, rounded down to a multiple of 0.01."""
    fraction = min(1 - (exception_count + _EXCEPTION_MARGIN) / row_count, _MAX_REQUIRED_FRACTION)
    return max(math.floor(fraction * 100 + 1e-9) / 100, 0.0)


def _has_fixed_shape(view: FeatureStats) -> bool:
    return all(
        not level.num_missing and 0 < level.min_num_values == level.max_num_values
        for level in view.nesting_levels
    )


def _clear_violated_lengths(feature: Feature, view: FeatureStats) -> None:
    """Remove each inferred fixed length that `view` violates."""
    length_bounds, levels = accessors.get_length_bounds(feature), view.nesting_levels
    if len(length_bounds) != len(levels):
        return
    if depths := [depth for depth in range(len(levels)) if tags.is_length_inferred(feature, depth)]:
        for depth in depths:
            bounds, level = length_bounds[depth], levels[depth]
            if not level.min_num_values == level.max_num_values == bounds.min:
                bounds.Clear()
        lengths = tags.get_fixed_lengths(feature)
        tags.set_tag(feature, "inferred_lengths", lengths if any(lengths) else None)


def _extend_range_tag(feature: Feature, view: FeatureStats) -> None:
    """Extend `inferred_range`, if there are many non-zero values, or a few that are all equal."""
    if view.total_values < _MIN_CONSTANT_COUNT:
        return
    count = view.num_finite - view.proto.num_stats.num_zeros
    if count < _MIN_CONSTANT_COUNT or (count < MIN_SAMPLE_SIZE and view.min != view.max):
        return
    distribution = Distribution.from_view(view)
    if distribution and not monotonic_features.may_advance(view, distribution):
        previous_range = tags.get_tag(feature, "inferred_range") or ()
        values = [*previous_range, distribution.min, distribution.max]
        tags.set_tag(feature, "inferred_range", [min(values), max(values)])


def _try_set_parsed_domain(feature: Feature, labels: list[str]) -> bool:
    """Set the domain that TFDV infers if all `labels` parse as booleans or as integers."""
    true, false = _TRUE_STRINGS.intersection(labels), _FALSE_STRINGS.intersection(labels)
    if len(true) <= 1 and len(false) <= 1 and len(true | false) == len(labels):
        for name, matches in (("true_value", true), ("false_value", false)):
            for label in matches:
                setattr(feature.bool_domain, name, label)
    elif not try_cast(pa.array(labels, pa.string()), integer=True).null_count:
        feature.int_domain.SetInParent()
    return feature.WhichOneof("domain_info") is not None


def mark_derived(feature: Feature, view: FeatureStats | None) -> None:
    """Mark `feature` as derived, from the source that `view` records, if any."""
    feature.lifecycle_stage = schema_pb2.VALIDATION_DERIVED
    if view and view.proto.HasField("validation_derived_source"):
        feature.validation_derived_source.CopyFrom(view.proto.validation_derived_source)


def set_detected_domain(feature: Feature, view: FeatureStats) -> None:
    """Give `feature` the semantic domain that its statistics report, if its type allows it."""
    try:
        detected = text_format.Parse(view.custom["domain_info"].str, Feature())
    except text_format.ParseError as error:
        raise DataError(f"the domain_info of {view.name} is not a domain: {error}") from error
    name = detected.WhichOneof("domain_info")
    if name and name != "domain" and is_domain_compatible(feature, getattr(detected, name)):
        getattr(feature, name).CopyFrom(getattr(detected, name))
