"""Steps for tokens: ids, encodings and text processing."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError
from spanwise.preprocess import program as ir
from spanwise.preprocess._steps.context import (
    Fitting,
    StepContext,
    SummaryRequest,
    gather_values,
    keep_finite,
    look_up,
    to_tokens,
)
from spanwise.preprocess._steps.vocabulary import build_vocabulary, decode_tokens
from spanwise.preprocess.program import Node
from spanwise.stats.summaries import Counts, TopValues

_UNLIMITED = 2**40
_MIN_SKETCH_SIZE = 10_000
_SKETCH_ENTRIES_PER_TOKEN = 20
_MAX_REPORTED_TOKENS = 20
# With independent rows, this many rows of a category fall into one of 2 folds 1 time in 2**19.
_MIN_ROWS_FOR_FOLD_CHECK = 20


def encode_vocabulary(
    x: Node,
    context: StepContext,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    num_oov_buckets: int = 1,
    reserved_tokens: list[Any] | None = None,
    approximate: bool = False,
) -> Fitting[Node]:
    x = to_tokens(x)
    limit = _UNLIMITED
    if approximate and top_k:
        limit = max(_MIN_SKETCH_SIZE, _SKETCH_ENTRIES_PER_TOKEN * top_k)
    (summary,) = yield [SummaryRequest(TopValues, {"values": x}, {"exact_limit": limit})]
    _, ranked, _ = summary.ranked(top_k or limit, frequency_threshold or 0)
    context.vocabulary = vocabulary = build_vocabulary(
        ranked, reserved_tokens or [], top_k, num_oov_buckets, context.previous
    )
    size, first_tokens = len(vocabulary.tokens), vocabulary.tokens[:_MAX_REPORTED_TOKENS]
    texts = [token.decode(errors="backslashreplace") for token in first_tokens.to_pylist()]
    context.report_parameters("vocabulary", {"size": size, "first_tokens": np.array(texts, object)})
    context.id_range = 0 if num_oov_buckets else -1, vocabulary.id_count - 1
    ids = indices = look_up(x, decode_tokens(vocabulary.tokens, x.dtype))
    if (oov_id := vocabulary.oov_start if num_oov_buckets else -1) != size:
        ids = gather_values(indices, np.append(vocabulary.ids, oov_id))
    if num_oov_buckets > 1:
        return (indices < size).select(ids, _hash_tokens(x, num_oov_buckets) + oov_id)
    return ids


def _hash_tokens(x: Node, bucket_count: int) -> Node:
    return x.cast("string").apply(ir.Hash(bucket_count), dtype="int64")


def encode_hash(x: Node, context: StepContext, num_buckets: int) -> Node:
    context.id_range = 0, num_buckets - 1
    return _hash_tokens(x, num_buckets)


def encode_one_hot(x: Node, context: StepContext) -> Node:
    assert context.id_range is not None
    depth = context.id_range[1] + 1
    if not depth:
        raise ConfigError("the vocabulary is empty and has no OOV bucket, so there are no ids")
    return Node(
        ir.OneHot(depth), (x,), "float32", (depth,) if None in x.shape else (*x.shape, depth)
    )


def encode_counts(x: Node, context: StepContext, normalize: bool = False) -> Fitting[Node]:
    x = to_tokens(x)
    (summary,) = yield [SummaryRequest(Counts, {"values": x})]
    tokens, counts = summary.table["values"].combine_chunks(), summary.table["weight"].to_numpy()
    context.report_parameters("counts", {"size": len(tokens), "count": counts.sum()})
    table = np.append(counts / counts.sum() if normalize else counts, 0.0)
    return gather_values(look_up(x, tokens), table).cast("float32")


def encode_target(
    x: Node,
    context: StepContext,
    smoothing: float = 10.0,
    num_folds: int = 5,
    positive_class: str | int | None = None,
) -> Fitting[Node]:
    x, target = to_tokens(x), _read_target(context, positive_class)
    keys = tuple(ir.make_read(context.inputs[name]) for name in context.fold_keys)
    fold = Node(ir.Fold(num_folds), keys, "int64", ())
    # Weights must not be negative, so the sign of the target is a group key.
    is_negative = target < 0
    magnitude = is_negative.select(target * -1, target)
    columns = {"values": x, "fold": fold, "is_negative": is_negative, "weights": magnitude}
    (summary,) = yield [SummaryRequest(Counts, columns)]

    groups = {name: summary.table[name].combine_chunks() for name in summary.table.column_names}
    encoded = pc.dictionary_encode(groups["values"])
    width = len(encoded.dictionary) + 1
    cells = groups["fold"].to_numpy() * width + encoded.indices.to_numpy()
    signed = groups["weight"].to_numpy() * np.where(np.asarray(groups["is_negative"]), -1, 1)
    counts, sums = (
        np.bincount(cells, weights, num_folds * width).reshape(num_folds, width)
        for weights in (groups["count"].to_numpy(), signed)
    )
    _check_folds(counts, context)

    def compute_means(sums: Any, counts: Any) -> Any:
        prior = sums.sum(-1, keepdims=True) / np.maximum(counts.sum(-1, keepdims=True), 1)
        weights = np.where(counts > 0, counts + smoothing, 1)
        return np.where(counts > 0, (sums + smoothing * prior) / weights, prior)

    means = compute_means(sums.sum(0), counts.sum(0))
    # Subtracting a fold from the total would leave its labels in the rounding error.
    others = ~np.eye(num_folds, dtype=bool)
    out_of_fold = np.array([compute_means(sums[o].sum(0), counts[o].sum(0)) for o in others])
    context.report_parameters("counts", {"size": width - 1, "prior": means[-1]})
    indices = look_up(x, encoded.dictionary)
    training = gather_values(indices + fold * width, out_of_fold)
    return gather_values(indices, means).apply(ir.TrainingSwitch(), training).cast("float32")


def _read_target(context: StepContext, positive_class: str | int | None) -> Node:
    label = context.inputs.get(context.label or "")
    if label is None or label.shape:
        raise ConfigError(f"it needs a label with one value in a row, not {context.label!r}")
    target = ir.make_read(label)
    if positive_class is None:
        if target.dtype == "string":
            raise ConfigError(f"the label {label.name!r} is text, so it needs positive_class")
        return keep_finite(target.cast("float64"))
    if target.is_float:
        if isinstance(positive_class, str):
            raise ConfigError(f"positive_class must be a number, like the label {label.name!r}")
        is_positive = keep_finite(target).call("equal", positive_class)
        return is_positive.select(target.cast("float64").make_operand(1), 0)
    key = decode_tokens(pa.array([str(positive_class)], pa.large_binary()), target.dtype)
    return gather_values(look_up(to_tokens(target), key), np.array([1.0, 0.0]))


def _check_folds(counts: Any, context: StepContext) -> None:
    """Raise if most rows would get the prior, because their category is all in one fold."""
    totals = counts.sum(0)
    is_confined = (totals >= _MIN_ROWS_FOR_FOLD_CHECK) & (counts.max(0) == totals)
    if totals[is_confined].sum() > totals.sum() / 2:
        raise ConfigError(
            f"the fold keys {context.fold_keys} do not distinguish the rows of a category, so they "
            "cannot be cross-fitted; add a column such as a row id to the data or to fold_keys"
        )


def lowercase_text(x: Node, context: StepContext) -> Node:
    return x.apply(ir.Lowercase())


def tokenize_text(x: Node, context: StepContext, split_unspaced: bool = False) -> Node:
    return Node(ir.Tokenize(split_unspaced), (x,), "string", (None,))


def make_ngrams(x: Node, context: StepContext, longest: int) -> Node:
    return Node(ir.NGrams(longest), (x,), "string", (None,))
