"""Conversion of a profile to TFDV's statistics proto, vectorized over features."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0 import path_pb2
from tensorflow_metadata.proto.v0 import statistics_pb2 as proto

from spanwise.core import parallel_map
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.stats import _constants as names
from spanwise.stats._encoder.histograms import encode_equal_count, encode_equal_width, encode_grids
from spanwise.stats._encoder.wire_format import Messages, RepeatedField, encode_messages
from spanwise.stats._features.paths import decode_keys, encode_key, format_path, make_lengths_key
from spanwise.stats._features.types import NUMERIC_KINDS, FeatureType, TypeNames, ValueKind
from spanwise.stats._options import StatsOptions
from spanwise.stats._profiler.accumulator import Profile
from spanwise.stats._profiler.summary_set import SummarySet
from spanwise.stats._segments import Array, get_sizes
from spanwise.stats.summaries import Moments, Quantiles, TopValues
from spanwise.stats.summaries._hyperloglog import RELATIVE_ERROR
from spanwise.stats.summaries._moments import exceeds_float_precision

type _Fields = dict[str, Any]
"""Keyword arguments of `encode_messages`."""

_Feature = proto.FeatureNameStatistics
_PROTO_TYPES = {
    ValueKind.INTEGER: _Feature.INT,
    ValueKind.TEMPORAL: _Feature.INT,
    ValueKind.REAL: _Feature.FLOAT,
    ValueKind.TEXT: _Feature.STRING,
    ValueKind.NULL: _Feature.STRING,
    ValueKind.STRUCT: _Feature.STRUCT,
}
# Features are encoded in parallel chunks, which also limits the size of temporary copies.
_FEATURES_PER_CHUNK = 4096
_ENTRIES_PER_CHUNK = 1 << 18


def encode_profile(
    dataset: proto.DatasetFeatureStatistics,
    profile: Profile,
    types: TypeNames,
    options: StatsOptions,
) -> None:
    """Fill `dataset` with the statistics of the features in `types`, in that order."""
    dataset.num_examples = profile.row_count
    if options.weight_path:
        dataset.weighted_num_examples = profile.weight_totals[encode_key(*options.weight_path)]
    keys = list(types)
    chunk_count = max(
        math.ceil(len(keys) / _FEATURES_PER_CHUNK), profile.size // _ENTRIES_PER_CHUNK
    )
    chunk_size = math.ceil(len(keys) / max(chunk_count, 1)) or 1

    def encode_chunk(start: int) -> bytes:
        encoder = _FeatureEncoder(profile, types, keys[start : start + chunk_size], options)
        features = RepeatedField(np.array([0, encoder.size]), encoder.encode_features())
        return encode_messages(type(dataset), 1, features=features).get_bytes(0)

    for chunk in parallel_map(encode_chunk, range(0, len(keys), chunk_size)):
        dataset.MergeFromString(chunk)


def compute_key_metrics(profile: Profile, keys: list[str]) -> dict[str, Any]:
    """See `StatisticsPlan.key_figures`."""
    paths, moments = decode_keys(keys), profile.unweighted.moments
    totals = _get_parent_totals(profile.unweighted, paths, profile.row_count).tolist()
    counts = dict(zip(moments.keys, moments.count.tolist(), strict=True))
    means = dict(zip(moments.keys, moments.mean.tolist(), strict=True))
    features = {
        format_path(path): {
            "missing": (total - counts.get(make_lengths_key(key), 0)) / total if total else 0.0,
            "mean": means[key] if counts.get(key) else None,
        }
        for key, path, total in zip(keys, paths, totals, strict=True)
    }
    return {"rows": profile.row_count, "features": features}


def _get_parent_totals(summaries: SummarySet, paths: Sequence[Path], row_totals: Any) -> Array:
    """Return the denominator of each feature's presence: rows, or its parent struct's elements."""
    totals = np.full(len(paths), row_totals, np.float64)
    if nested := [index for index, path in enumerate(paths) if len(path) > 1]:
        parent_keys = [make_lengths_key(encode_key(*paths[index][:-1])) for index in nested]
        totals[nested] = summaries.moments.select(parent_keys).sum
    return totals


class _FeatureEncoder:
    """Encodes a chunk of features. Every array attribute and `mask` has one element per feature."""

    def __init__(
        self, profile: Profile, types: TypeNames, keys: list[str], options: StatsOptions
    ) -> None:
        self.profile, self.options, self.keys, self.size = profile, options, keys, len(keys)
        self.paths = decode_keys(keys)
        self.type_names = [types[key] for key in keys]
        parsed = {name: FeatureType.parse(name) for name in set(self.type_names)}
        kinds = {name: feature_type.kind.value for name, feature_type in parsed.items()}
        self.kinds = np.array([kinds[name] for name in self.type_names])
        self.depths = np.array([parsed[name].depth for name in self.type_names])
        weights = [options.weight_overrides.get(p[0]) or options.weight_path for p in self.paths]
        self.is_weighted = np.array([weight is not None for weight in weights])
        self.row_weights = [(w and profile.weight_totals[encode_key(*w)]) or 0.0 for w in weights]
        self.custom_stats: list[Messages] = []

    def encode_features(self) -> Messages:
        all_features = np.ones(self.size, bool)
        self._add_custom(names.TYPE, all_features, str=Messages.from_strings(self.type_names))
        lengths = self.profile.unweighted.moments.select(list(map(make_lengths_key, self.keys)))
        common = self._encode_common(lengths)

        features = iter_features(self.options.schema)
        image_keys = {encode_key(*path) for path, f in features if f.HasField("image_domain")}
        is_struct = self.kinds == ValueKind.STRUCT
        is_text = np.isin(self.kinds, [ValueKind.TEXT, ValueKind.NULL])
        is_bytes = is_text & [key in image_keys for key in self.keys]
        is_categorical = np.isin(self.kinds, NUMERIC_KINDS)
        is_categorical &= [key in self.options.categorical_keys for key in self.keys]

        value_counts, fields = np.where(is_struct, lengths.sum, 0), {}
        for name, mask, encode_stats in [
            ("num_stats", ~(is_text | is_categorical | is_struct), self._encode_numbers),
            ("string_stats", (is_text & ~is_bytes) | is_categorical, self._encode_strings),
            ("bytes_stats", is_bytes, self._encode_bytes),
        ]:
            if mask.any():
                messages, value_counts[mask] = encode_stats(mask, common.take(mask))
                fields[name] = messages.scatter(mask)
        if is_struct.any():
            structs = encode_messages(proto.StructStatistics, self.size, common_stats=common)
            fields["struct_stats"] = structs.where(is_struct)
        self._add_nonzero(names.NUM_NULL_VALUES, all_features, lengths.sum - value_counts)

        step_bounds = lengths_to_offsets(list(map(len, self.paths)))
        steps = RepeatedField(step_bounds, Messages.from_strings(itertools.chain(*self.paths)))
        fields["path"] = encode_messages(path_pb2.Path, self.size, step=steps)
        types = np.where(is_bytes, _Feature.BYTES, [_PROTO_TYPES[k] for k in self.kinds.tolist()])
        custom = self.custom_stats
        return encode_messages(_Feature, self.size, type=types, custom_stats=custom, **fields)

    def _encode_common(self, lengths: Moments) -> Messages:
        unweighted, weighted = self.profile.unweighted, self.profile.weighted
        totals = _get_parent_totals(unweighted, self.paths, self.profile.row_count)
        quantiles = unweighted.quantiles.select(lengths.keys)
        histograms = encode_equal_count(quantiles, self.options.num_values_histogram_buckets)
        fields = _get_valency_fields(lengths, totals)
        fields["avg_num_values"] = lengths.mean
        fields["num_values_histogram"] = histograms.where(lengths.count > 0)
        weight_totals = None
        if self.is_weighted.any():
            weight_totals = _get_parent_totals(weighted, self.paths, self.row_weights)
            valency = _encode_weighted_valency(weighted.moments.select(lengths.keys), weight_totals)
            fields["weighted_common_stats"] = valency.where(self.is_weighted)
        if self.depths.max() > 1:
            fields |= self._encode_list_levels(totals, weight_totals)
        return encode_messages(proto.CommonStatistics, self.size, **fields)

    def _encode_list_levels(self, totals: Array, weight_totals: Array | None) -> _Fields:
        """Encode the presence and the lengths of nested lists at each level."""
        unweighted, weighted = self.profile.unweighted, self.profile.weighted
        valencies, weighted_valencies = [], []
        for level in range(1, self.depths.max() + 1):
            has_level = self.depths >= max(level, 2)
            keys = [make_lengths_key(key, level) for key in self.keys]
            lengths = unweighted.moments.select(keys)
            fields = _get_valency_fields(lengths, totals)
            messages = encode_messages(proto.PresenceAndValencyStatistics, self.size, **fields)
            valencies.append(messages.where(has_level))
            totals = lengths.sum
            if weight_totals is not None:
                weighted_lengths = weighted.moments.select(keys)
                messages = _encode_weighted_valency(weighted_lengths, weight_totals)
                weighted_valencies.append(messages.where(has_level & self.is_weighted))
                weight_totals = weighted_lengths.sum
            if level > 1:
                mask, bucket_count = lengths.count > 0, self.options.num_values_histogram_buckets
                quantiles = unweighted.quantiles.select(list(itertools.compress(keys, mask)))
                encoders = ("quantiles", encode_equal_count), ("standard", encode_equal_width)
                for suffix, encode_histograms in encoders:
                    name = f"level_{level}_value_list_length_{suffix}"
                    self._add_custom(
                        name, mask, histogram=encode_histograms(quantiles, bucket_count)
                    )
        return {
            "presence_and_valency_stats": valencies,
            "weighted_presence_and_valency_stats": weighted_valencies,
        }

    def _encode_numbers(self, mask: Array, common: Messages) -> tuple[Messages, Array]:
        """Return the statistics and the value counts of the features in `mask`."""
        keys = list(itertools.compress(self.keys, mask))
        moments = self.profile.unweighted.moments.select(keys)
        value_counts = moments.count + moments.num_nan + moments.num_neg_inf + moments.num_pos_inf
        is_rounded = exceeds_float_precision(moments.min, moments.max)
        is_rounded &= self.kinds[mask] != ValueKind.REAL
        quantiles = self.profile.unweighted.quantiles.select(keys)
        custom_names = names.QUANTILE_GRID, names.RANK_ERROR
        fields = self._encode_distribution(mask, moments, quantiles, moments.num_nan, custom_names)
        is_exact = (quantiles.rank_error == 0) & ~is_rounded
        self._add_nonzero(names.UNIQUE, mask, get_sizes(quantiles.bounds) * is_exact)
        if self.is_weighted[mask].any():
            weighted = self.profile.weighted
            summaries = weighted.moments.select(keys), weighted.quantiles.select(keys)
            custom_names = names.WEIGHTED_QUANTILE_GRID, names.WEIGHTED_RANK_ERROR
            distribution = self._encode_distribution(
                mask, *summaries, moments.num_nan, custom_names
            )
            messages = encode_messages(proto.WeightedNumericStatistics, len(keys), **distribution)
            has_weighted_values = self.is_weighted[mask] & (value_counts > 0)
            fields["weighted_numeric_stats"] = messages.where(has_weighted_values)
        self._add_nonzero(names.NUM_NEG_INF, mask, moments.num_neg_inf)
        self._add_nonzero(names.NUM_POS_INF, mask, moments.num_pos_inf)
        extremes = [moments.int_extremes(i) or (0, 0) for i in np.flatnonzero(is_rounded).tolist()]
        for index, name in enumerate([names.MIN, names.MAX]):
            texts = Messages.from_strings(str(pair[index]) for pair in extremes)
            self._add_custom(name, _refine_mask(mask, is_rounded), str=texts)
        fields |= _get_range_fields(moments, "min", "max")
        fields |= {"num_zeros": moments.num_zeros, "common_stats": common}
        return encode_messages(proto.NumericStatistics, len(keys), **fields), value_counts

    def _encode_distribution(
        self,
        mask: Array,
        moments: Moments,
        quantiles: Quantiles,
        num_nan: Array,
        custom_names: tuple[str, str],
    ) -> _Fields:
        """Encode the numeric statistics that have both a weighted and an unweighted version."""
        has_finite, inf_counts = moments.count > 0, (moments.num_neg_inf, moments.num_pos_inf)
        has_values = has_finite | (num_nan + sum(inf_counts) > 0)
        grid_name, rank_error_name = custom_names
        grids = encode_grids(quantiles).take(has_finite)
        self._add_custom(grid_name, _refine_mask(mask, has_finite), histogram=grids)
        self._add_nonzero(rank_error_name, mask, quantiles.rank_error)
        histograms = [
            encode_equal_width(quantiles, self.options.num_histogram_buckets, num_nan, inf_counts),
            encode_equal_count(quantiles, self.options.num_quantiles_histogram_buckets, num_nan),
        ]
        return {
            "mean": moments.mean,
            "std_dev": moments.std,
            "median": np.nan_to_num(quantiles.quantiles([0.5])[:, 0]),
            "histograms": [histogram.where(has_values) for histogram in histograms],
        }

    def _encode_strings(self, mask: Array, common: Messages) -> tuple[Messages, Array]:
        strings = self._select_strings(mask)
        size, options = len(strings.keys), self.options
        fields = self._encode_rankings(strings, options.frequency_threshold)
        self._add_nonzero(names.COUNT_ERROR, mask, strings.count_error)
        if self.is_weighted[mask].any():
            weighted = self.profile.weighted.strings.select(strings.keys)
            self._add_nonzero(names.WEIGHTED_COUNT_ERROR, mask, weighted.count_error)
            rankings = self._encode_rankings(weighted, options.weighted_frequency_threshold)
            messages = encode_messages(proto.WeightedStringStatistics, size, **rankings)
            fields["weighted_string_stats"] = messages.where(weighted.num_values > 0)
        return encode_messages(
            proto.StringStatistics,
            size,
            common_stats=common,
            unique=strings.unique,
            avg_length=strings.num_bytes / np.maximum(strings.num_values, 1),
            invalid_utf8_count=strings.num_invalid_utf8,
            **fields,
        ), strings.num_values

    def _encode_rankings(self, strings: TopValues, threshold: float) -> _Fields:
        max_top, max_ranked = self.options.num_top_values, self.options.num_rank_histogram_buckets
        bounds, values, counts = strings.ranked(max(max_top, max_ranked), threshold)
        sizes, labels = get_sizes(bounds), Messages.from_strings(values)
        ranks = np.arange(len(counts)) - bounds[:-1].repeat(sizes)

        def encode_top(message_class: Any, limit: int, **columns: Any) -> RepeatedField:
            rows = np.flatnonzero(ranks < limit)
            fields = {name: column.take(rows) for name, column in columns.items()}
            messages = encode_messages(message_class, len(rows), **fields)
            return RepeatedField(lengths_to_offsets(np.minimum(sizes, limit)), messages)

        top = encode_top(
            proto.StringStatistics.FreqAndValue, max_top, value=labels, frequency=counts
        )
        columns = {"low_rank": ranks, "high_rank": ranks, "label": labels, "sample_count": counts}
        buckets = encode_top(proto.RankHistogram.Bucket, max_ranked, **columns)
        histograms = encode_messages(proto.RankHistogram, len(sizes), buckets=buckets)
        return {"top_values": top, "rank_histogram": histograms.where(sizes > 0)}

    def _encode_bytes(self, mask: Array, common: Messages) -> tuple[Messages, Array]:
        strings = self._select_strings(mask)
        return encode_messages(
            proto.BytesStatistics,
            len(strings.keys),
            common_stats=common,
            unique=strings.unique,
            avg_num_bytes=strings.num_bytes / np.maximum(strings.num_values, 1),
            min_num_bytes=np.where(strings.num_values > 0, strings.shortest, 0),
            max_num_bytes=strings.longest,
            max_num_bytes_int=strings.longest,
        ), strings.num_values

    def _select_strings(self, mask: Array) -> TopValues:
        """Return the summary of the features in `mask`, and add their distinct-count error."""
        strings = self.profile.unweighted.strings.select(list(itertools.compress(self.keys, mask)))
        self._add_nonzero(names.UNIQUE_ERROR, mask, ~strings.is_exact * RELATIVE_ERROR)
        return strings

    def _add_nonzero(self, name: str, mask: Array, numbers: Array) -> None:
        """Add a custom statistic to the features in `mask` for which `numbers` is not zero."""
        self._add_custom(name, _refine_mask(mask, numbers != 0), num=numbers[numbers != 0])

    def _add_custom(self, name: str, mask: Array, **fields: Any) -> None:
        if count := int(mask.sum()):
            messages = encode_messages(proto.CustomStatistic, count, name=name, **fields)
            self.custom_stats.append(messages.scatter(mask))


def _get_valency_fields(lengths: Moments, totals: Array) -> _Fields:
    return _get_range_fields(lengths, "min_num_values", "max_num_values") | {
        "num_non_missing": lengths.count,
        "num_missing": totals - lengths.count,
        "tot_num_values": lengths.sum,
    }


def _encode_weighted_valency(lengths: Moments, totals: Array) -> Messages:
    missing = totals - lengths.count
    return encode_messages(
        proto.WeightedCommonStatistics,
        len(totals),
        num_non_missing=lengths.count,
        # The two sums have different summation orders, so they can differ by rounding error.
        num_missing=np.where(missing > totals * 1e-11, missing, 0.0),
        avg_num_values=lengths.mean,
        tot_num_values=lengths.sum,
    )


def _get_range_fields(moments: Moments, min_name: str, max_name: str) -> _Fields:
    mask = moments.count > 0
    return {min_name: np.where(mask, moments.min, 0), max_name: np.where(mask, moments.max, 0)}


def _refine_mask(mask: Array, inner_mask: Array) -> Array:
    """Restrict `mask` by `inner_mask`, which has one element per true element of `mask`."""
    refined = mask.copy()
    refined[mask] = inner_mask
    return refined
