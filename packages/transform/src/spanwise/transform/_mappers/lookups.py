"""Mappers from tokens to ids, with a fitted vocabulary or a user-provided file."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from spanwise import annotations
from spanwise.core import ConfigError
from spanwise.core.options import check_integer
from spanwise.transform._analyzers.vocabularies import approximate_vocabulary, vocabulary
from spanwise.transform._specs.host_tensors import arrow_to_tensor
from spanwise.transform._tensors.layout import (
    AnyTensor,
    flatten_tensor,
    get_tokens,
    get_values,
    reshape_like,
    with_values,
)
from spanwise.transform._tracing.context import (
    IdRange,
    get_current_trace,
    get_optional_trace,
    record_id_range,
    with_name_scope,
)
from spanwise.transform._tracing.vocabulary_assets import (
    ESCAPED_SPACE,
    NOT_FOUND,
    decode_tokens,
    read_user_tokens,
)


@with_name_scope
def apply_vocabulary(
    x: AnyTensor,
    deferred_vocab_filename_tensor: Any,
    *,
    default_value: int = -1,
    num_oov_buckets: int = 0,
    lookup_fn: Callable[[AnyTensor, Any], tuple[AnyTensor, tf.Tensor]] | None = None,
    file_format: str = "text",
    name: str | None = None,
) -> AnyTensor:
    """Return the id of each token of `x`.

    Args:
        deferred_vocab_filename_tensor: The result of `vocabulary`, or the path of a local file.
        default_value: The id of an unknown token, if `num_oov_buckets` is 0.
        num_oov_buckets: The number of ids after the last token that unknown tokens are hashed to.
        lookup_fn: Replaces the lookup. Given `x` and the path, it returns the ids and their count.
        file_format: `text` or `tfrecord_gzip`. The suffix `.tfrecord.gz` implies the latter.

    Raises:
        ConfigError: If the file is absent, empty or has a duplicate token.
        DataError: If the file cannot be decoded.
    """
    path, tokens = deferred_vocab_filename_tensor, get_tokens(x)
    num_oov_buckets = check_integer("num_oov_buckets", num_oov_buckets, 0)
    others = () if num_oov_buckets else (default_value,)
    if lookup_fn:
        result, count = lookup_fn(x, path)
        record_id_range(get_values(result), IdRange(count, 0, others))
        return result
    trace = get_optional_trace()
    if trace and tf.is_tensor(path) and (table := trace.tables.get(path.ref())):
        ids, size = table.lookup(tokens), table.size
    else:
        ids, size = _look_up_in_file(tokens, path, file_format)
    if num_oov_buckets > 1:
        ids = reshape_like(
            _hash_unknown(flatten_tensor(tokens), flatten_tensor(ids), size, num_oov_buckets),
            tokens,
        )
    elif num_oov_buckets or default_value != NOT_FOUND:
        unknown = size if num_oov_buckets else tf.constant(default_value, tf.int64)
        ids = tf.where(ids < 0, unknown, ids)
    return with_values(x, record_id_range(ids, IdRange(size, num_oov_buckets, others)))


def _hash_unknown(tokens: tf.Tensor, ids: tf.Tensor, size: Any, bucket_count: int) -> tf.Tensor:
    indices = tf.where(ids < 0)
    unknown = tf.gather_nd(tokens, indices)
    text = unknown if unknown.dtype == tf.string else tf.as_string(unknown)
    return tf.tensor_scatter_nd_update(
        ids, indices, size + tf.strings.to_hash_bucket_fast(text, bucket_count)
    )


def _look_up_in_file(tokens: tf.Tensor, path: Any, file_format: str) -> tuple[tf.Tensor, tf.Tensor]:
    static_path = (
        np.asarray(tf.get_static_value(path), object).item() if tf.is_tensor(path) else path
    )
    if not isinstance(static_path, str | bytes | os.PathLike) or not os.path.isfile(static_path):
        raise ConfigError(f"{path!r} is neither the result of `vocabulary` nor a local file")
    entries = read_user_tokens(os.fsdecode(static_path), file_format, tokens.dtype)
    table = create_index_table(decode_tokens(entries, tokens.dtype), default=NOT_FOUND)
    return table.lookup(tokens), tf.constant(len(entries), tf.int64)


def create_index_table(keys: pa.Array, default: int) -> tf.lookup.StaticHashTable:
    """Return a table of the index of each of the distinct `keys`, tracked by any current trace."""
    with tf.init_scope():
        indices = tf.range(len(keys), dtype=tf.int64)
        initializer = tf.lookup.KeyValueTensorInitializer(arrow_to_tensor(keys), indices)
        table = tf.lookup.StaticHashTable(initializer, default)
    if get_optional_trace():
        annotations.track_object(table)
    return table


def _escape_spaces(x: AnyTensor, options: Mapping[str, Any]) -> AnyTensor:
    """Escape spaces if the file separates frequencies from tokens by one, as tf.Transform does."""
    is_delimited = options.get("store_frequency") and options.get("file_format", "text") == "text"
    if not is_delimited or get_values(x).dtype != tf.string:
        return x
    escaped = tf.strings.regex_replace(get_values(x), " ", ESCAPED_SPACE)
    get_current_trace().escaped_tokens.add(escaped.ref())
    return with_values(x, escaped)


@with_name_scope
def compute_and_apply_vocabulary(
    x: AnyTensor,
    *,
    default_value: int = -1,
    num_oov_buckets: int = 0,
    min_diff_from_avg: float | None = 0.0,
    name: str | None = None,
    **options: Any,
) -> AnyTensor:
    """Call `apply_vocabulary` with the `vocabulary` of `x`, which receives `options`.

    With `store_frequency` and the text format, `__SPACE__` replaces each space in a token.
    """
    x = _escape_spaces(x, options)
    path = vocabulary(x, min_diff_from_avg=min_diff_from_avg, **options)
    return apply_vocabulary(x, path, default_value=default_value, num_oov_buckets=num_oov_buckets)


@with_name_scope
def compute_and_apply_approximate_vocabulary(
    x: AnyTensor,
    *,
    default_value: int = -1,
    top_k: int,
    num_oov_buckets: int = 0,
    name: str | None = None,
    **options: Any,
) -> AnyTensor:
    """Call `apply_vocabulary` with the `approximate_vocabulary` of `x`, given `options`."""
    x = _escape_spaces(x, options)
    path = approximate_vocabulary(x, top_k, **options)
    return apply_vocabulary(x, path, default_value=default_value, num_oov_buckets=num_oov_buckets)
