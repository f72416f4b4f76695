"""Statistics of a feature with a sequence of tokens in each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import statistics_pb2 as proto
from tensorflow_metadata.proto.v0.schema_pb2 import NaturalLanguageDomain

from spanwise import tfrecord_io
from spanwise.core import ConfigError, resolve_location
from spanwise.core.arrow.leaves import Path
from spanwise.stats._buffer import BufferedAccumulator, BufferState
from spanwise.stats._encoder.histograms import encode_equal_count
from spanwise.stats._features.arrays import get_entries, get_values
from spanwise.stats._features.paths import format_path
from spanwise.stats._features.types import ValueKind, get_value_kind
from spanwise.stats._profiler.summary_set import Summary, SummarySet
from spanwise.stats._segments import Array
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Moments, Quantiles, TopValues

_BUCKET_COUNT = 10
_MAX_RANKED_TOKENS = 1000
_EPSILON, _EXACT_LIMIT = 0.001, 10_000


@dataclass(frozen=True)
class TokenStatistics(BufferedAccumulator[SummarySet, proto.DatasetFeatureStatistics]):
    """The `nl_statistics` against which a `natural_language_domain` is checked.

    As in TFDV, an empty row counts only towards `fraction_of_sequences`.
    """

    path: Path
    domain: NaturalLanguageDomain
    vocabulary: pa.Array
    """The token of each id; empty if there is none."""

    SUMMARY_CLASS = SummarySet

    @classmethod
    def of(cls, path: Path, domain: NaturalLanguageDomain, vocab_paths: Mapping[str, str]) -> Self:
        """Return a generator for `path`, loading the vocabulary of `domain` from `vocab_paths`.

        Raises:
            ConfigError: If the vocabulary file, of text lines or TFRecord, is not valid UTF-8.
        """
        tokens: Iterable[bytes] = ()
        if domain.vocabulary in vocab_paths:
            file = resolve_location(vocab_paths[domain.vocabulary])
            if tfrecord_io.is_tfrecord(file):
                tokens = tfrecord_io.iter_records(file)
            else:
                tokens = file.read_bytes().splitlines()
        if (vocabulary := base.decode_utf8(pa.array(list(tokens), pa.large_binary()))) is None:
            raise ConfigError(f"the vocabulary of {format_path(path)!r} is not UTF-8")
        return cls(path, domain, vocabulary)

    @property
    def columns(self) -> Sequence[str]:
        return self.path[:1]

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> SummarySet:
        summaries = (summary for batch in batches for summary in self._summarize_batch(batch))
        return SummarySet.create_empty(_EPSILON, _EXACT_LIMIT).merge_with(summaries)

    def result(self, state: BufferState[SummarySet]) -> proto.DatasetFeatureStatistics:
        summaries, dataset = self.summarize_state(state), proto.DatasetFeatureStatistics()
        covered, token_lengths, lengths, invalid = (
            summaries.moments.select([name])
            for name in ("covered", "token length", "length", "unusable")
        )
        if invalid.count[0] or not lengths.count[0]:
            return dataset
        stats = proto.NaturalLanguageStatistics(
            feature_coverage=covered.mean[0],
            avg_token_length=token_lengths.mean[0],
            min_sequence_length=int(lengths.min[0]),
            max_sequence_length=int(lengths.max[0]),
        )
        quantiles = summaries.quantiles.select(["length", "token length"])
        histograms = encode_equal_count(quantiles, _BUCKET_COUNT)
        stats.sequence_length_histogram.MergeFromString(histograms.get_bytes(0))
        stats.token_length_histogram.MergeFromString(histograms.get_bytes(1))
        _, labels, counts = summaries.strings.select(["tokens"]).ranked(_MAX_RANKED_TOKENS)
        for rank, (label, count) in enumerate(zip(labels.to_pylist(), counts, strict=True)):
            stats.rank_histogram.buckets.add(
                low_rank=rank, high_rank=rank, label=label, sample_count=count
            )
        row_count = summaries.moments.select(["present"]).sum[0]
        for token in self._get_constrained_tokens():
            _fill_token_stats(stats.token_statistics.add(), token, summaries, row_count)
        feature = dataset.features.add(path={"step": self.path})
        feature.custom_stats.add(name="nl_statistics").any.Pack(stats)
        return dataset

    def _get_constrained_tokens(self) -> list[str | int]:
        oneofs = ((c, c.WhichOneof("value")) for c in self.domain.token_constraints)
        return list(dict.fromkeys(getattr(constraint, name) for constraint, name in oneofs if name))

    def _summarize_batch(self, batch: pa.RecordBatch) -> Iterator[Summary]:
        """Yield one summary per metric. States store the keys, so those must not change."""
        values, rows = get_values(batch, self.path)
        if (tokens := self._resolve_tokens(values)) is None:
            yield _set_key(Moments.of([1]), "unusable")
            return
        sizes = np.bincount(rows, minlength=batch.num_rows)

        def count_per_row(mask: Array) -> Array:
            return np.bincount(rows[mask], minlength=batch.num_rows)[sizes > 0]

        coverage, limits = self.domain.coverage, self.domain.sequence_length_constraints
        is_counted = ~tokens.is_in(
            [*coverage.excluded_string_tokens, *coverage.excluded_int_tokens]
        )
        covered = np.asarray(tokens.text.is_valid()) & ~tokens.is_in(coverage.oov_string_tokens)
        known_tokens = tokens.text.filter(covered & is_counted)
        token_lengths = pc.utf8_length(known_tokens).to_numpy()
        is_excluded = tokens.is_in([*limits.excluded_string_value, *limits.excluded_int_value])
        lengths = count_per_row(~is_excluded)
        yield _set_key(Moments.of(get_entries(batch, self.path).values.is_valid()), "present")
        yield _set_key(Moments.of(covered[is_counted]), "covered")
        for summary_class in (Moments, Quantiles):
            yield _set_key(summary_class.of(token_lengths), "token length")
            yield _set_key(summary_class.of(lengths), "length")
        yield _set_key(TopValues.of(known_tokens), "tokens")

        positions = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
        buckets = positions * _BUCKET_COUNT // sizes[rows]
        for token in self._get_constrained_tokens():
            matches = tokens.is_in([token])
            yield _set_key(Moments.of(count_per_row(matches)), ("frequency", token))
            yield _set_key(Quantiles.of(buckets[matches]), ("place", token))

    def _resolve_tokens(self, values: pa.Array) -> "_Tokens | None":
        kind = get_value_kind(values.type)
        if not len(values) or kind == ValueKind.INTEGER:
            ids = values.cast(pa.int64(), safe=False) if len(values) else pa.nulls(0, pa.int64())
            is_known = pc.and_(pc.greater_equal(ids, 0), pc.less(ids, len(self.vocabulary)))
            return _Tokens(self.vocabulary.take(pc.if_else(is_known, ids, None)), ids)
        if kind != ValueKind.TEXT or (text := base.decode_utf8(values)) is None:
            return None
        return _Tokens(text, pc.index_in(text, self.vocabulary).cast(pa.int64()))


@dataclass(frozen=True)
class _Tokens:
    """Each token as text and as an id, one of which is null if it is not in the vocabulary."""

    text: pa.Array
    ids: pa.Array

    def is_in(self, tokens: Sequence[str | int]) -> Array:
        texts = pa.array([token for token in tokens if isinstance(token, str)], pa.large_string())
        ids = pa.array([token for token in tokens if isinstance(token, int)], pa.int64())
        return np.asarray(pc.or_(pc.is_in(self.text, texts), pc.is_in(self.ids, ids)))


def _set_key(summary: Summary, key: Any) -> Summary:
    if isinstance(summary, TopValues) and summary.registers:
        summary = replace(summary, registers={key: summary.registers[0]})
    return replace(summary, keys=[key])


def _fill_token_stats(
    stats: Any, token: str | int, summaries: SummarySet, row_count: float
) -> None:
    frequency = summaries.moments.select([("frequency", token)])
    setattr(stats, "string_token" if isinstance(token, str) else "int_token", token)
    stats.frequency = frequency.sum[0]
    sequence_count = frequency.count[0] - frequency.num_zeros[0]
    stats.fraction_of_sequences = sequence_count / row_count
    stats.per_sequence_min_frequency = frequency.min[0]
    stats.per_sequence_avg_frequency = frequency.sum[0] / max(sequence_count, 1)
    stats.per_sequence_max_frequency = frequency.max[0]
    buckets, counts = summaries.quantiles.select([("place", token)]).entries()
    for bucket, count in zip(buckets, counts, strict=True):
        low, high = bucket / _BUCKET_COUNT, (bucket + 1) / _BUCKET_COUNT
        stats.positions.buckets.add(low_value=low, high_value=high, sample_count=count)
