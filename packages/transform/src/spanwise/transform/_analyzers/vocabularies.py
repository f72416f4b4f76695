"""Analyzers that count tokens and assign their ids."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from spanwise import annotations
from spanwise.core import ConfigError
from spanwise.stats.summaries import Counts, Moments, TopValues
from spanwise.transform._analyzers.token_selection import TokenSelector, compute_information_scores
from spanwise.transform._specs.host_tensors import HostTensor, StringTensor
from spanwise.transform._tensors.layout import (
    AnyTensor,
    align_tensors,
    flatten_tensor,
    get_tokens,
    get_values,
    is_dense,
    to_ragged_rows,
    with_values,
)
from spanwise.transform._tracing.combiners import SummaryCombiner
from spanwise.transform._tracing.context import (
    AnalyzerResult,
    Reduction,
    add_analyzer,
    get_current_trace,
    with_name_scope,
)
from spanwise.transform._tracing.vocabulary_assets import (
    ESCAPED_SPACE,
    NOT_FOUND,
    Vocabulary,
    VocabularyName,
    VocabularyPath,
    VocabularyTable,
    decode_tokens,
    encode_tokens,
)

_PREVIEW_TOKEN_COUNT = 20
_SKETCH_ENTRIES_PER_TOKEN = 20


@dataclass(frozen=True)
class DeferredTable:
    """The placeholders of a vocabulary that is not fitted yet."""

    path: tf.Tensor
    handle: tf.Tensor
    size: tf.Tensor
    dtype: tf.DType

    def lookup(self, tokens: tf.Tensor) -> tf.Tensor:
        if tokens.dtype == tf.string and self.dtype != tf.string:
            raise ConfigError("a vocabulary of integers cannot be applied to strings")
        keys = tokens if tokens.dtype == self.dtype else tf.as_string(tokens)
        default = tf.constant(NOT_FOUND, tf.int64)
        ids = tf.raw_ops.LookupTableFindV2(
            table_handle=self.handle, keys=keys, default_value=default
        )
        return tf.ensure_shape(ids, tokens.shape)


def add_vocabulary_analyzer(
    kind: str,
    name: VocabularyName,
    dtype: tf.DType,
    reductions: Sequence[Reduction],
    finish: Callable[..., AnalyzerResult],
    **outputs: tf.TensorSpec,
) -> tuple[DeferredTable, dict[str, tf.Tensor]]:
    """Like `add_analyzer`, for an analyzer whose result includes a vocabulary."""

    def finish_with_table(*summaries: Any) -> AnalyzerResult:
        result = finish(*summaries)
        vocabulary = result.vocabulary
        assert vocabulary is not None
        size = np.array(len(vocabulary.tokens))
        table: dict[str, Any] = {
            "path": VocabularyPath(vocabulary),
            "handle": VocabularyTable(vocabulary),
            "size": size,
        }
        first = StringTensor.from_array(vocabulary.tokens[:_PREVIEW_TOKEN_COUNT])
        display_values = {"size": size, "first_tokens": first, "file": vocabulary.filename}
        return AnalyzerResult(
            {**result.tensors, **table},
            {**display_values, **(result.display_values or {})},
            vocabulary,
        )

    specs = {"path": tf.string, "handle": tf.resource, "size": tf.int64}
    table_specs = {key: tf.TensorSpec([], spec) for key, spec in specs.items()}
    deferred = add_analyzer(kind, reductions, finish_with_table, **table_specs, **outputs)
    table = DeferredTable(deferred["path"], deferred["handle"], deferred["size"], dtype)
    get_current_trace().tables[table.path.ref()] = table
    annotations.annotate_asset(name.key, name.stem)
    annotations.annotate_vocab_size(name.key, table.size)
    return table, deferred


def register_vocabulary_name(
    explicit_name: str | None, prefix: str, tokens: tf.Tensor
) -> VocabularyName:
    trace = get_current_trace()
    role = f"{prefix}{'+'.join(trace.find_source_features([tokens]))}"
    return trace.registry.register_name(explicit_name, prefix + tf.get_current_name_scope(), role)


def _add_ranked_vocabulary(
    tokens: tf.Tensor,
    reductions: Sequence[Reduction],
    score: Callable[..., tuple[pa.Array, Any]],
    selector: TokenSelector,
    vocab_filename: str | None,
    store_frequency: bool,
) -> tf.Tensor:
    name = register_vocabulary_name(
        vocab_filename, "vocab_frequency_" if store_frequency else "vocab_", tokens
    )
    trace, dtype = get_current_trace(), _select_key_dtype(tokens.dtype, selector.reserved)
    previous = trace.registry.get_previous_tokens(name.lineage, dtype)
    if previous is not None and tokens.ref() in trace.escaped_tokens:
        # The previous fit may have stored its tokens with spaces. Reserved tokens are not escaped.
        count = 0 if selector.reserved is None else len(selector.reserved)
        escaped = pc.replace_substring(previous[count:], " ", ESCAPED_SPACE)
        previous = pa.concat_arrays([previous[:count], escaped])

    def finish(*summaries: Any) -> AnalyzerResult:
        candidates, scores = score(*summaries)
        scored = pa.table(
            {"token": encode_tokens(candidates), "score": pa.array(scores, pa.float64())}
        )
        selected = selector.select(scored, previous, name.key)
        if not len(selected):
            warnings.warn(f"the vocabulary {name.key!r} is empty", stacklevel=1)
        selected_tokens, selected_scores = (column.combine_chunks() for column in selected.columns)
        is_integral = (np.mod(selected_scores, 1) == 0).all()
        frequencies = (
            selected_scores.cast(pa.int64(), safe=False) if is_integral else selected_scores
        )
        stored = frequencies if store_frequency else None
        return AnalyzerResult(
            {}, vocabulary=Vocabulary(name, selected_tokens, dtype, stored, selector.file_format)
        )

    return add_vocabulary_analyzer("vocabulary", name, dtype, reductions, finish)[0].path


def _encode_reserved_tokens(tokens: Any, dtype: tf.DType) -> pa.Array | None:
    if tokens is None:
        return None
    static_tokens = tf.get_static_value(tokens) if tf.is_tensor(tokens) else tokens
    if static_tokens is None or isinstance(static_tokens, str | bytes):
        raise ConfigError("reserved_tokens must be a list of tokens, or a constant tensor of them")
    texts = [t if isinstance(t, str | bytes) else str(t) for t in static_tokens]
    reserved = pa.array(texts, pa.large_binary())
    return encode_tokens(decode_tokens(reserved, _select_key_dtype(dtype, reserved)))


def _select_key_dtype(dtype: tf.DType, reserved: pa.Array | None) -> tf.DType:
    """Return `dtype`, or `tf.string` for integers with a reserved token such as `<pad>`."""
    try:
        if reserved is not None:
            decode_tokens(reserved, dtype)
    except pa.ArrowInvalid:
        return tf.string
    return dtype


def _get_token_weights(counts: Counts) -> tuple[pa.Array, Any]:
    return counts.table["values"].combine_chunks(), counts.table["weight"].to_numpy()


def _make_label_reductions(x: AnyTensor, labels: AnyTensor, weights: AnyTensor) -> list[Reduction]:
    """Return the reductions that count tokens, token-label pairs, labels and rows."""
    if not get_values(labels).dtype.is_integer:
        raise ConfigError(f"labels must be integers, not {labels.dtype.name}")
    if is_dense(x) and is_dense(labels) and x.shape.rank == labels.shape.rank != 1:
        per_value = align_tensors(x, x, labels=labels, weights=weights)
        x, labels, weights = flatten_tensor(x), per_value["labels"], per_value.get("weights")
    token_rows, label_rows = to_ragged_rows(with_values(x, get_tokens(x))), to_ragged_rows(labels)
    if weights is None:
        row_weights = tf.ones([token_rows.nrows()], tf.float64)
    elif is_dense(weights):
        row_weights = flatten_tensor(tf.cast(weights, tf.float64))
    else:
        row_weights = tf.reduce_max(tf.cast(to_ragged_rows(weights), tf.float64), axis=1)
        row_weights = tf.maximum(row_weights, 0.0)
    rows = token_rows.value_rowids()
    token_weights, paired = tf.gather(row_weights, rows), tf.gather(label_rows, rows)
    pair_indices = paired.value_rowids()
    pairs = {"values": tf.gather(token_rows.values, pair_indices), "labels": paired.values}
    label_weights = tf.gather(row_weights, label_rows.value_rowids())
    count = SummaryCombiner(Counts)
    return [
        (count, {"values": token_rows.values, "weights": token_weights}),
        (count, pairs | {"weights": tf.gather(token_weights, pair_indices)}),
        (count, {"labels": label_rows.values, "weights": label_weights}),
        (SummaryCombiner(Moments), {"values": row_weights}),
    ]


@with_name_scope
def vocabulary(
    x: AnyTensor,
    *,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Sequence[Any] | None = None,
    weights: AnyTensor = None,
    labels: AnyTensor = None,
    use_adjusted_mutual_info: bool = False,
    min_diff_from_avg: float | None = None,
    coverage_top_k: int | None = None,
    coverage_frequency_threshold: float | None = None,
    key_fn: Callable[[bytes], object] | None = None,
    fingerprint_shuffle: bool = False,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Return the path of a file of the distinct strings or integers in `x`.

    Tokens are ordered by descending score, then by descending bytes. A score is a count, a sum of
    `weights` or, with `labels`, the mutual information with them.

    Args:
        top_k: The maximum number of tokens, not counting `reserved_tokens`, which come first.
        frequency_threshold: The minimum score.
        key_fn: Groups tokens. The `coverage_` options add the top tokens of each group.
        file_format: `text` or `tfrecord_gzip`. As in tf.Transform, a text vocabulary omits the
            empty token and tokens with a line break, so they are out of vocabulary.

    Raises:
        ConfigError: If an option is invalid, or `vocab_filename` is already in use.
    """
    tokens = get_tokens(x)
    selector = TokenSelector(
        top_k,
        frequency_threshold,
        coverage_top_k,
        coverage_frequency_threshold,
        key_fn,
        fingerprint_shuffle,
        _encode_reserved_tokens(reserved_tokens, tokens.dtype),
        file_format,
    )

    def score_by_information(counts: Counts, pairs: Counts, by_label: Counts, rows: Moments) -> Any:
        return _get_token_weights(counts)[0], compute_information_scores(
            counts.table,
            pairs.table,
            by_label.table,
            float(rows.sum[0]),
            adjusted=use_adjusted_mutual_info,
            min_diff_from_avg=min_diff_from_avg,
        )

    options = selector, vocab_filename, store_frequency
    if labels is not None:
        return _add_ranked_vocabulary(
            tokens, _make_label_reductions(x, labels, weights), score_by_information, *options
        )
    reduction = SummaryCombiner(Counts), align_tensors(x, tokens, weights=weights)
    return _add_ranked_vocabulary(tokens, [reduction], _get_token_weights, *options)


@with_name_scope
def approximate_vocabulary(
    x: AnyTensor,
    top_k: int,
    *,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Sequence[Any] | None = None,
    weights: AnyTensor = None,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Like `vocabulary`, in bounded memory.

    The result is exact up to `n = max(10_000, 20 * top_k)` distinct tokens. Above that, a count is
    underestimated by at most `2 / n` of the total.
    """
    tokens = get_tokens(x)
    reserved = _encode_reserved_tokens(reserved_tokens, tokens.dtype)
    selector = TokenSelector(top_k, reserved=reserved, file_format=file_format)
    if selector.top_k is None:
        raise ConfigError("an approximate vocabulary needs top_k")
    limit = max(10_000, _SKETCH_ENTRIES_PER_TOKEN * selector.top_k)
    combiner = SummaryCombiner(TopValues, options=(("exact_limit", limit),))
    reduction = combiner, align_tensors(x, tokens, weights=weights)
    options = selector, vocab_filename, store_frequency
    return _add_ranked_vocabulary(tokens, [reduction], lambda sketch: sketch.top(limit), *options)


def get_vocabulary_size_by_name(vocab_filename: str) -> tf.Tensor:
    """Return the size, without OOV buckets, of a vocabulary that the function already created."""
    sizes = annotations.get_vocab_sizes(get_current_trace().graph)
    if vocab_filename not in sizes:
        raise ConfigError(f"no vocabulary is named {vocab_filename!r}; there are {sorted(sizes)}")
    return sizes[vocab_filename]


def count_keys(key: AnyTensor, filename: str | None) -> tuple[DeferredTable, Mapping[str, Any]]:
    """Return a table of the distinct keys in byte order, and the tensors `keys` and `counts`."""
    tokens = get_tokens(key)
    name, dtype = register_vocabulary_name(filename, "keys_", tokens), tokens.dtype

    def finish(counts: Counts) -> AnalyzerResult:
        order = pc.sort_indices(encode_tokens(_get_token_weights(counts)[0]))
        sorted_keys, totals = (
            counts.table[c].combine_chunks().take(order) for c in ("values", "count")
        )
        keys: HostTensor = (
            StringTensor.from_array(sorted_keys) if dtype == tf.string else sorted_keys.to_numpy()
        )
        tensors = {"keys": keys, "counts": totals.to_numpy()}
        return AnalyzerResult(
            tensors, tensors, Vocabulary(name, encode_tokens(sorted_keys), dtype, totals)
        )

    reduction = SummaryCombiner(Counts), {"values": tokens}
    specs = {"keys": tf.TensorSpec([None], dtype), "counts": tf.TensorSpec([None], tf.int64)}
    return add_vocabulary_analyzer("counts", name, dtype, [reduction], finish, **specs)


@with_name_scope
def count_per_key(
    key: AnyTensor, key_vocabulary_filename: str | None = None, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor] | tf.Tensor:
    """Return the distinct keys and their counts.

    With `key_vocabulary_filename`, return the path of a file of `count key` lines instead.
    """
    table, outputs = count_keys(key, key_vocabulary_filename)
    if key_vocabulary_filename is not None:
        return table.path
    return tf.cast(outputs["keys"], get_values(key).dtype), outputs["counts"]
