"""Token mappers: n-grams, hashing and TF-IDF. Each row is a document."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._tensors.layout import (
    AnyTensor,
    deduplicate_tensor_per_row,
    find_unique_per_row,
    get_values,
    require_rank,
    sparse_from_rows,
    to_ragged_rows,
    with_values,
)
from spanwise.transform._tracing.combiners import IntegerSums, SummaryCombiner
from spanwise.transform._tracing.context import AnalyzerResult, add_analyzer, with_name_scope


@with_name_scope
def hash_strings(
    strings: AnyTensor, hash_buckets: int, key: Sequence[int] | None = None, name: str | None = None
) -> AnyTensor:
    """Return each string's hash modulo `hash_buckets`: FarmHash, or SipHash given a `key`.

    Args:
        key: Two integers.
    """
    values = get_values(strings)
    if values.dtype != tf.string:
        raise ConfigError(f"hash_strings needs strings, not {values.dtype.name}")
    if key is None:
        return with_values(strings, tf.strings.to_hash_bucket_fast(values, hash_buckets))
    return with_values(strings, tf.strings.to_hash_bucket_strong(values, hash_buckets, key))


@with_name_scope
def ngrams(
    tokens: AnyTensor, ngram_range: Sequence[int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Return each row's n-grams for n in the inclusive `ngram_range`, by start and then by n."""
    require_rank(tokens, 2)
    min_length, max_length = ngram_range
    if not 1 <= min_length <= max_length:
        raise ConfigError(f"ngram_range must be ascending and at least 1, not {ngram_range!r}")
    lists = to_ragged_rows(tokens)
    rows, count = lists.value_rowids(), tf.size(lists.values, tf.int64)
    padded = tf.pad(lists.values, [[0, max_length]])
    shifted = [padded[shift : shift + count] for shift in range(max_length)]
    lengths = range(min_length, max_length + 1)
    joined = tf.stack([tf.strings.join(shifted[:length], separator) for length in lengths], 1)
    remaining = tf.gather(lists.row_limits(), rows) - tf.range(count)
    valid_indices = tf.where(remaining[:, None] >= tf.constant(list(lengths), tf.int64))
    result = tf.gather_nd(joined, valid_indices)
    return sparse_from_rows(tf.gather(rows, valid_indices[:, 0]), result, lists.nrows())


@with_name_scope
def bag_of_words(
    tokens: AnyTensor, ngram_range: Sequence[int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Return each row's distinct `ngrams`."""
    return deduplicate_tensor_per_row(ngrams(tokens, ngram_range, separator))


@with_name_scope
def word_count(tokens: AnyTensor, name: str | None = None) -> tf.Tensor:
    """Return the number of tokens in each row."""
    return (tokens if isinstance(tokens, tf.RaggedTensor) else to_ragged_rows(tokens)).row_lengths()


def _get_term_ids(x: AnyTensor, vocab_size: Any) -> tf.RaggedTensor:
    """Return the ids modulo `vocab_size`, which maps the unknown id -1 to the last id."""
    require_rank(x, 2)
    lists = to_ragged_rows(x)
    return lists.with_values(tf.cast(lists.values, tf.int64) % tf.cast(vocab_size, tf.int64))


def _count_documents(terms: tf.RaggedTensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the number of documents that contain each of `ids`, and the total number."""
    _, distinct, _ = find_unique_per_row(terms.value_rowids(), terms.values)

    def finish(frequencies: IntegerSums, rows: IntegerSums) -> AnalyzerResult:
        # The appended 0 is the count of every id above the fitted maximum.
        return AnalyzerResult({"counts": np.append(frequencies.sums, 0), "documents": rows.sums[0]})

    result = add_analyzer(
        "document_frequency",
        [
            (SummaryCombiner(IntegerSums), {"values": tf.ones_like(distinct), "keys": distinct}),
            (SummaryCombiner(IntegerSums), {"values": terms.nrows()[None]}),
        ],
        finish,
        counts=tf.TensorSpec([None], tf.int64),
        documents=tf.TensorSpec([], tf.int64),
    )
    last = tf.size(result["counts"], tf.int64) - 1
    return tf.gather(result["counts"], tf.minimum(ids, last)), result["documents"]


def _compute_idf(
    terms: tf.RaggedTensor, ids: tf.Tensor, smooth: bool, add_baseline: bool
) -> tf.Tensor:
    frequencies, documents = (
        tf.cast(n, tf.float64) + int(smooth) for n in _count_documents(terms, ids)
    )
    return tf.math.log(documents / frequencies) + int(add_baseline)


@with_name_scope
def tfidf(
    x: AnyTensor, vocab_size: Any, smooth: bool = True, name: str | None = None
) -> tuple[tf.SparseTensor, tf.SparseTensor]:
    """Return each row's distinct ids, ascending, and their term frequencies times `idf`."""
    terms, size = _get_term_ids(x, vocab_size), tf.cast(vocab_size, tf.int64)
    pairs, _, counts = tf.unique_with_counts(tf.sort(terms.value_rowids() * size + terms.values))
    rows, ids = pairs // size, pairs % size
    term_frequencies = tf.cast(counts, tf.int64) / tf.gather(terms.row_lengths(), rows)
    layout = sparse_from_rows(rows, ids, terms.nrows())
    return layout, with_values(
        layout, tf.cast(term_frequencies * _compute_idf(terms, ids, smooth, True), tf.float32)
    )


@with_name_scope
def document_frequency(x: AnyTensor, vocab_size: Any, name: str | None = None) -> AnyTensor:
    """Return the number of rows that contain each id of a sparse or ragged matrix."""
    terms = _get_term_ids(x, vocab_size)
    return with_values(x, _count_documents(terms, terms.values)[0])


@with_name_scope
def idf(
    x: AnyTensor,
    vocab_size: Any,
    smooth: bool = True,
    add_baseline: bool = True,
    name: str | None = None,
) -> AnyTensor:
    """Return `log(row count / document frequency)` for each id, plus 1 if `add_baseline`.

    `smooth` adds 1 to both counts.
    """
    terms = _get_term_ids(x, vocab_size)
    return with_values(
        x, tf.cast(_compute_idf(terms, terms.values, smooth, add_baseline), tf.float32)
    )
