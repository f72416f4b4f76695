"""The options that select which statistics to compute and how many values to report."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from spanwise.core import Accumulator, ConfigError
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.core.options import check_integer, check_number
from spanwise.stats._features.paths import FeatureName, encode_key, to_path
from spanwise.stats._slicing.slicer import SliceFunction, get_feature_value_slicer

Generator = Accumulator[Any, statistics_pb2.DatasetFeatureStatistics]

_MAX_BUCKETS = 100_000
_INTEGER_RANGES = {
    "num_top_values": (0, math.inf),
    "num_rank_histogram_buckets": (0, math.inf),
    "num_histogram_buckets": (1, _MAX_BUCKETS),
    "num_quantiles_histogram_buckets": (1, _MAX_BUCKETS),
    "num_values_histogram_buckets": (1, _MAX_BUCKETS),
    "exact_limit": (2, math.inf),
    "sample_seed": (0, 2**63),
}


@dataclass(frozen=True, kw_only=True)
class StatsOptions:
    """Options of `generate_statistics`, named as in TFDV where possible.

    A feature is a column name, or a list of steps into structs.

    Raises:
        ConfigError: If an option has an invalid type or value.
    """

    schema: schema_pb2.Schema | None = None
    feature_allowlist: Sequence[FeatureName] | None = None
    weight_feature: FeatureName | None = None
    per_feature_weight_override: Mapping[str, FeatureName] | None = None
    label_feature: FeatureName | None = None

    num_top_values: int = 20
    num_rank_histogram_buckets: int = 1000
    num_histogram_buckets: int = 10
    num_quantiles_histogram_buckets: int = 10
    num_values_histogram_buckets: int = 10
    frequency_threshold: float = 1
    weighted_frequency_threshold: float = 1.0

    epsilon: float = 0.001
    exact_limit: int = 10_000
    sample_rate: float | None = None
    sample_seed: int = 0
    slices: Sequence[Any] = ()
    slice_functions: Sequence[SliceFunction] = ()

    enable_semantic_domain_stats: bool = False
    enable_lift: bool = False
    enable_mutual_information: bool = False
    enable_correlations: bool = False
    vocab_paths: Mapping[str, str] | None = None
    generators: Sequence[Generator] = ()

    def __post_init__(self) -> None:
        for name, limits in _INTEGER_RANGES.items():
            self._set_field(name, check_integer(name, getattr(self, name), *limits))
        for name in ("frequency_threshold", "weighted_frequency_threshold"):
            check_number(name, getattr(self, name), 0, finite=False)
        check_number("epsilon", self.epsilon, 1e-6, 0.5)
        if self.sample_rate is not None:
            check_number("sample_rate", self.sample_rate, 0, 1)
            if not self.sample_rate:
                raise ConfigError("sample_rate must be greater than 0")
        for name, value in vars(self).items():
            if name.startswith("enable_"):
                _check_type(name, bool, value)
        if self.schema is not None:
            _check_type("schema", schema_pb2.Schema, self.schema)
            # Copy the proto, which the caller may modify later.
            self._set_field("schema", schema_pb2.Schema.FromString(self.schema.SerializeToString()))
        for name in ("weight_feature", "label_feature"):
            if getattr(self, name) is not None:
                path = to_path(getattr(self, name))
                self._set_field(name, path[0] if len(path) == 1 else path)
        if self.feature_allowlist is not None:
            self._freeze_list("feature_allowlist", to_path)
        self._freeze_list("slices", get_feature_value_slicer)
        self._freeze_list("slice_functions", lambda f: _check_type("a slice function", Callable, f))
        self._freeze_list("generators", lambda g: _check_type("a generator", Accumulator, g))
        self._copy_mapping("per_feature_weight_override", to_path)
        self._copy_mapping("vocab_paths", str)
        if (self.enable_lift or self.enable_mutual_information) and self.label_feature is None:
            raise ConfigError("enable_lift and enable_mutual_information require label_feature")

    @property
    def weight_path(self) -> Path | None:
        return None if self.weight_feature is None else to_path(self.weight_feature)

    @functools.cached_property
    def weight_overrides(self) -> dict[str, Path]:
        """The weight feature of a column and its descendants, where it is not `weight_path`."""
        overrides = self.per_feature_weight_override or {}
        return {column: to_path(weight) for column, weight in overrides.items()}

    @functools.cached_property
    def categorical_keys(self) -> frozenset[str]:
        """The keys of the numeric features that the schema marks as categories or tokens."""
        return frozenset(
            encode_key(*path)
            for path, feature in iter_features(self.schema)
            if feature.int_domain.is_categorical
            or feature.float_domain.is_categorical
            or (
                feature.type == schema_pb2.INT
                and feature.WhichOneof("domain_info") in ("bool_domain", "natural_language_domain")
            )
        )

    def _freeze_list(self, name: str, convert: Callable[[Any], Any]) -> None:
        items = getattr(self, name) or ()
        if isinstance(items, str) or not isinstance(items, Sequence):
            raise ConfigError(f"{name} must be a list, not {items!r}")
        self._set_field(name, tuple(map(convert, items)))

    def _copy_mapping(self, name: str, convert: Callable[[Any], Any]) -> None:
        if (mapping := getattr(self, name)) is not None:
            if not isinstance(mapping, Mapping) or not all(isinstance(k, str) for k in mapping):
                raise ConfigError(f"{name} must be a mapping with string keys, not {mapping!r}")
            self._set_field(name, {key: convert(value) for key, value in mapping.items()})

    def _set_field(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _check_type(name: str, expected_class: Any, value: object) -> object:
    if not isinstance(value, expected_class):
        raise ConfigError(f"{name} must be of type {expected_class.__name__}, not {value!r}")
    return value
