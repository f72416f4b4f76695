"""Training/serving skew: a hash join of two sources on identifiers, and a comparison of pairs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError, DataError, LocalRunner, Runner, as_source
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.formatting import format_count, format_percent
from spanwise.core.options import check_integer, format_suggestion
from spanwise.stats import format_path
from spanwise.validation._finding import Finding, make_unevaluated_finding, sort_findings
from spanwise.validation._predicates import columns
from spanwise.validation._predicates.columns import Indices, preview_value, to_bytes, to_mask
from spanwise.validation._rows.equality import find_mismatches
from spanwise.validation._rows.hash_partition import Buckets, estimate_bucket_count, hash_partition

_KIND = "SCHEMA_TRAINING_SERVING_SKEW"
_KEY_COLUMN, _ROW_COLUMN = 0, 1  # Indices, since the data may have columns of any name.
_PAIR_BATCH_SIZE = 65_536
_MAX_PAIRS_PER_ROW = 1_000

# The keys that `Skew.to_json` stores, in stored order.
_FEATURE_KEYS = (
    *("feature", "match_count", "mismatch_count", "base_only", "test_only"),
    *("base_count", "test_count", "diff_count"),
)
_MATCH_KEYS = (
    *("base_with_id_count", "test_with_id_count", "base_missing_id_count", "test_missing_id_count"),
    *("identifiers_count", "ids_missing_in_base_count", "ids_missing_in_test_count"),
    *("duplicate_id_count", "matching_pairs_count"),
)
_PAIR_KEYS = ("feature", "identifiers", "base_row", "test_row", "base", "test")


@dataclass(frozen=True)
class FeatureSkew:
    """One feature's counts over the joined pairs. As in TFDV, base is training and test serving."""

    feature: str
    match_count: int
    mismatch_count: int
    base_only: int
    test_only: int
    base_count: int
    test_count: int
    diff_count: int
    """Mismatches, plus the pairs in which only one side has the feature."""


@dataclass(frozen=True)
class MatchStats:
    """The row, identifier and pair counts of the join."""

    base_with_id_count: int = 0
    test_with_id_count: int = 0
    base_missing_id_count: int = 0
    test_missing_id_count: int = 0
    identifiers_count: int = 0
    ids_missing_in_base_count: int = 0
    ids_missing_in_test_count: int = 0
    duplicate_id_count: int = 0
    """The identifiers that occur more than once on either side."""
    matching_pairs_count: int = 0


@dataclass(frozen=True)
class SkewPair:
    """Two rows that have equal identifiers and different values of `feature`."""

    feature: str
    identifiers: Mapping[str, Any]
    base_row: int
    test_row: int
    base: Any
    test: Any


@dataclass(frozen=True)
class Skew:
    """The result of `detect_feature_skew`."""

    features: Mapping[str, FeatureSkew]
    match_stats: MatchStats
    pairs: Sequence[SkewPair]
    """The first differing pairs of each feature, in the order of the training rows."""
    findings: Sequence[Finding]

    def to_json(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data."""

        def serialize(record: object, keys: Sequence[str]) -> dict[str, Any]:
            return {key: getattr(record, key) for key in keys}

        return {
            "features": [serialize(feature, _FEATURE_KEYS) for feature in self.features.values()],
            "match_stats": serialize(self.match_stats, _MATCH_KEYS),
            "pairs": [serialize(pair, _PAIR_KEYS) for pair in self.pairs],
            "findings": [finding.to_json() for finding in self.findings],
        }


def detect_feature_skew(
    training: Any,
    serving: Any,
    identifier_features: Sequence[str],
    *,
    features_to_ignore: Sequence[str] = (),
    sample_size: int = 5,
    float_round_ndigits: int | None = None,
    allow_duplicate_identifiers: bool = False,
    runner: Runner | None = None,
) -> Skew:
    """Join two sources on `identifier_features`, and count the differences in each other column.

    Rows without identifiers are excluded. Lists compare in order, a scalar equals a list of that
    one value, NaN equals NaN, and floats compare in float32 if either side has that type.

    Args:
        sample_size: The maximum number of differing pairs to return for each feature.
        float_round_ndigits: The number of decimal places to round floats to before comparing.
        allow_duplicate_identifiers: Pair every training row with every serving row that has its
            identifiers. By default, rows with duplicate identifiers are excluded.

    Raises:
        ConfigError: If an argument is invalid, or an identifier column is missing or is a struct.
        DataError: If duplicate identifiers would produce more than 1,000 pairs per row.
    """
    if isinstance(identifier_features, str) or isinstance(features_to_ignore, str):
        raise ConfigError("identifier_features and features_to_ignore must be lists of names")
    if not identifier_features:
        raise ConfigError("identifier_features must name at least one column")
    sample_size, runner = check_integer("sample_size", sample_size, 0), runner or LocalRunner()
    base, test = (as_source(data).settled(runner=runner) for data in (training, serving))
    for side, source in (("training", base), ("serving", test)):
        for name in identifier_features:
            if source.num_rows and name not in source.schema.names:
                hint = format_suggestion(name, source.schema.names)
                raise ConfigError(f"the {side} data has no identifier column {name!r}{hint}")
    excluded = {*identifier_features, *features_to_ignore}
    features = sorted({*base.schema.names, *test.schema.names} - excluded)
    extractor = _KeyExtractor(tuple(identifier_features), tuple(features))
    bucket_count = sum(estimate_bucket_count(source, extractor) for source in (base, test)) - 1
    with runner.scratch() as directory:
        join = _HashJoin(
            hash_partition(base, extractor, bucket_count, directory / "base", runner),
            hash_partition(test, extractor, bucket_count, directory / "test", runner),
            extractor,
            sample_size,
            float_round_ndigits,
            allow_duplicate_identifiers,
        )
        results = runner.map(join.join_bucket, range(bucket_count), "Comparing")
    return _merge_results(results, features, (base.num_rows, test.num_rows), sample_size)


@dataclass(frozen=True)
class _KeyExtractor:
    """A `KeyFunction` that also keeps the identifier columns, followed by the feature columns."""

    identifiers: tuple[str, ...]
    features: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch, row_offset: int) -> pa.RecordBatch:
        names = self.identifiers + self.features
        encoded = [_encode_identifier(batch, name) for name in self.identifiers]
        keys = pc.binary_join_element_wise(*encoded, pa.scalar(b";", pa.large_binary()))
        row_indices = pa.array(np.arange(row_offset, row_offset + batch.num_rows))
        arrays = [columns.get_entries(batch, (name,)).values for name in names]
        keyed = pa.record_batch([keys, row_indices, *arrays], names=["key", "row", *names])
        return keyed.filter(keys.is_valid()) if keys.null_count else keyed


def _encode_identifier(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Encode a column as text, so that 7, [7] and "7" are equal. A row with no value is null."""
    values, row_indices = columns.get_leaf_values(batch, (name,))
    if pa.types.is_nested(values.type):
        raise ConfigError(f"identifier {name!r} must be numeric or text, not {values.type}")
    # A length prefix makes the concatenation of several values unambiguous.
    text, colon = to_bytes(values), pa.scalar(b":", pa.large_binary())
    text = pc.binary_join_element_wise(to_bytes(pc.binary_length(text)), text, colon)
    lengths = np.bincount(row_indices, minlength=batch.num_rows)
    offsets = lengths_to_offsets(lengths)
    lists = pa.LargeListArray.from_arrays(offsets, text, mask=pa.array(lengths == 0))
    return pc.binary_join(lists, pa.scalar(b"", pa.large_binary()))


@dataclass
class _BucketResult:
    match_stats: Counter[str]
    counts: Indices
    """For each feature: matches, mismatches, only in base, only in test."""
    pairs: list[SkewPair]


@dataclass(frozen=True)
class _HashJoin:
    base: Buckets
    test: Buckets
    extractor: _KeyExtractor
    sample_size: int
    digits: int | None
    allow_duplicates: bool

    def join_bucket(self, bucket_index: int) -> _BucketResult:
        base, test = self.base.read_bucket(bucket_index), self.test.read_bucket(bucket_index)
        keys = [chunk for side in (base, test) if side for chunk in side.column(_KEY_COLUMN).chunks]
        encoded = pa.chunked_array(keys, pa.large_binary()).combine_chunks().dictionary_encode()
        base_ids, test_ids = np.split(np.asarray(encoded.indices), [len(base or ())])
        base_counts = np.bincount(base_ids, minlength=len(encoded.dictionary))
        test_counts = np.bincount(test_ids, minlength=len(encoded.dictionary))
        is_duplicate = (base_counts > 1) | (test_counts > 1)
        pair_counts = (test_counts * (self.allow_duplicates | ~is_duplicate))[base_ids]
        if pair_counts.sum() > _MAX_PAIRS_PER_ROW * len(encoded):
            raise DataError(
                f"duplicate identifiers would produce {pair_counts.sum():,} pairs from "
                f"{len(encoded):,} rows; add a distinguishing column to identifier_features"
            )
        match_stats = Counter(
            base_with_id_count=len(base_ids),
            test_with_id_count=len(test_ids),
            identifiers_count=len(base_counts),
            ids_missing_in_base_count=int(np.sum(base_counts == 0)),
            ids_missing_in_test_count=int(np.sum(test_counts == 0)),
            duplicate_id_count=int(np.sum(is_duplicate)),
            matching_pairs_count=int(pair_counts.sum()),
        )
        feature_counts = np.zeros((len(self.extractor.features), 4), np.int64)
        result = _BucketResult(match_stats, feature_counts, [])
        if base and test:
            base, test = base.combine_chunks(), test.combine_chunks()
            test_order = np.argsort(test_ids, kind="stable")
            group_starts = (np.cumsum(test_counts) - test_counts)[base_ids]
            for base_rows, offsets in _enumerate_pairs(pair_counts):
                test_rows = test_order[group_starts[base_rows] + offsets]
                self._compare_pairs(base.take(base_rows), test.take(test_rows), result)
        return result

    def _compare_pairs(self, base: pa.Table, test: pa.Table, result: _BucketResult) -> None:
        """Compare `base` and `test` row by row, and update `result`."""
        identifiers = list(enumerate(self.extractor.identifiers, _ROW_COLUMN + 1))
        sample_counts = Counter(pair.feature for pair in result.pairs)
        for index, feature in enumerate(self.extractor.features):
            column = _ROW_COLUMN + 1 + len(identifiers) + index
            base_values = base.column(column).combine_chunks()
            test_values = test.column(column).combine_chunks()
            in_base, in_test = to_mask(base_values.is_valid()), to_mask(test_values.is_valid())
            differs = find_mismatches(base_values, test_values, self.digits)
            in_both = in_base & in_test
            masks = (in_both & ~differs, in_both & differs, in_base & ~in_test, in_test & ~in_base)
            result.counts[index] += [np.count_nonzero(mask) for mask in masks]
            result.pairs += [
                SkewPair(
                    feature,
                    {name: preview_value(base.column(i)[row]) for i, name in identifiers},
                    base.column(_ROW_COLUMN)[row].as_py(),
                    test.column(_ROW_COLUMN)[row].as_py(),
                    preview_value(base_values[row]),
                    preview_value(test_values[row]),
                )
                for row in np.flatnonzero(differs)[: self.sample_size - sample_counts[feature]]
            ]


def _enumerate_pairs(pair_counts: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield batches of pairs, as base row indices and offsets among each row's matches."""
    ends = np.cumsum(pair_counts)
    for start in range(0, int(ends[-1]), _PAIR_BATCH_SIZE):
        pair_indices = np.arange(start, min(start + _PAIR_BATCH_SIZE, ends[-1]))
        row_indices = np.searchsorted(ends, pair_indices, side="right")
        yield row_indices, pair_indices - (ends - pair_counts)[row_indices]


def _merge_results(
    results: Sequence[_BucketResult],
    names: Sequence[str],
    row_counts: tuple[int, int],
    sample_size: int,
) -> Skew:
    totals = sum((result.match_stats for result in results), Counter[str]())
    stats = MatchStats(
        base_missing_id_count=row_counts[0] - totals["base_with_id_count"],
        test_missing_id_count=row_counts[1] - totals["test_with_id_count"],
        **totals,
    )
    samples: dict[str, list[SkewPair]] = {name: [] for name in names}
    pairs = [pair for result in results for pair in result.pairs]
    for pair in sorted(pairs, key=lambda pair: (pair.base_row, pair.test_row)):
        if len(samples[pair.feature]) < sample_size:
            samples[pair.feature].append(pair)
    features, findings = {}, []
    counts = np.sum([result.counts for result in results], 0).tolist()
    for name, (equal, unequal, base_only, test_only) in zip(names, counts, strict=True):
        base_count, test_count = equal + unequal + base_only, equal + unequal + test_only
        diff_count = unequal + base_only + test_only
        features[name] = FeatureSkew(
            name, equal, unequal, base_only, test_only, base_count, test_count, diff_count
        )
        if diff_count:
            findings.append(_make_finding(features[name], stats, samples[name]))
    if not stats.matching_pairs_count:
        reason = "no training row could be paired with a serving row by its identifiers"
        findings.append(make_unevaluated_finding(None, _KIND, "skew", reason))
    pairs = [pair for name in names for pair in samples[name]]
    return Skew(features, stats, pairs, sort_findings(findings))


def _make_finding(skew: FeatureSkew, stats: MatchStats, samples: Sequence[SkewPair]) -> Finding:
    fraction = skew.diff_count / stats.matching_pairs_count
    return Finding(
        feature=format_path((skew.feature,)),
        kind=_KIND,
        severity="warning",
        constraint="skew",
        limit=0,
        observed=skew.diff_count,
        rows_affected=skew.diff_count,
        share=fraction,
        message=f"Training and serving differ in {format_count(skew.diff_count, 'pair')} "
        f"({format_percent(fraction)}): {skew.mismatch_count:,} in value, "
        f"{skew.base_only:,} missing in serving and {skew.test_only:,} missing in training.",
        examples=[
            {"row": p.base_row, "values": {**p.identifiers, "training": p.base, "serving": p.test}}
            for p in samples
        ],
    )
