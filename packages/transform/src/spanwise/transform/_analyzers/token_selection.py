"""Selection and ordering of a vocabulary's tokens, given their final counts."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError, DataError
from spanwise.core.options import check_choice, check_integer
from spanwise.stats.summaries import expected_information
from spanwise.transform._specs.host_tensors import Array
from spanwise.transform._tracing.vocabulary_assets import find_unwritable_tokens

_SORT_KEYS = [("score", "descending"), ("token", "descending")]
_RESERVED_SCORE = -1
_FILE_FORMATS = ("text", "tfrecord_gzip")


@dataclass
class TokenSelector:
    """The options of `vocabulary` that apply to scores. They do not affect cached states."""

    top_k: int | None = None
    frequency_threshold: float | None = None
    coverage_top_k: int | None = None
    coverage_frequency_threshold: float | None = None
    key_fn: Callable[[bytes], object] | None = None
    fingerprint_shuffle: bool = False
    reserved: pa.Array | None = None
    file_format: str = "text"

    def __post_init__(self) -> None:
        check_choice("file_format", self.file_format, _FILE_FORMATS)
        for name in ("top_k", "coverage_top_k"):
            if (value := getattr(self, name)) is not None:
                size = _parse_number(name, value)
                setattr(self, name, check_integer(name, int(size) if size % 1 == 0 else value, 1))
        for name in ("frequency_threshold", "coverage_frequency_threshold"):
            if (value := getattr(self, name)) is not None:
                if not (threshold := _parse_number(name, value)) >= 0:
                    raise ConfigError(f"{name} must be at least 0, not {value!r}")
                setattr(self, name, threshold)
        if bool(self.key_fn) != bool(self.coverage_top_k or self.coverage_frequency_threshold):
            raise ConfigError(
                "key_fn must be set together with coverage_top_k or coverage_frequency_threshold"
            )
        if self.reserved is not None and len(self.reserved.unique()) < len(self.reserved):
            raise ConfigError("reserved_tokens holds a token twice")

    def select(self, scores: pa.Table, previous: pa.Array | None, name: str) -> pa.Table:
        """Return the `token` and `score` of each id. Tokens of `previous` keep their ids."""
        candidates = _exclude_unwritable(scores) if self.file_format == "text" else scores
        selected = _select_top(candidates, self.top_k, self.frequency_threshold)
        if self.key_fn:
            coverage = self._select_coverage(candidates, self.key_fn)
            extra = _exclude_tokens(coverage, selected["token"])
            selected = pa.concat_tables([selected, extra]).sort_by(_SORT_KEYS)
        reserved = pa.array([], pa.large_binary()) if self.reserved is None else self.reserved
        prefix = reserved
        if previous is not None:
            if not previous[: len(reserved)].equals(reserved):
                raise ConfigError(
                    f"the reserved tokens of {name!r} are not those of the previous fit, so its "
                    "ids cannot be preserved; fit without `previous`"
                )
            prefix = previous
        capacity = len(selected) if self.top_k is None else max(self.top_k, len(selected))
        if len(prefix):
            selected = _exclude_tokens(selected, prefix)
        if previous is not None and self.top_k is not None:
            prefix = prefix[: len(reserved) + capacity]
            selected = selected[: len(reserved) + capacity - len(prefix)]
        if self.fingerprint_shuffle:
            digests = [hashlib.sha1(token).digest() for token in selected["token"].to_pylist()]
            selected = selected.take(pc.sort_indices(pa.array(digests, pa.binary())))
        if not len(prefix):
            return selected
        previous_scores = scores["score"].take(
            pc.index_in(prefix[len(reserved) :], scores["token"])
        )
        prefix_scores = np.append(
            [_RESERVED_SCORE] * len(reserved), previous_scores.fill_null(0).to_numpy()
        )
        return pa.concat_tables([pa.table([prefix, prefix_scores], schema=scores.schema), selected])

    def _select_coverage(self, scores: pa.Table, key_fn: Callable[[bytes], object]) -> pa.Table:
        ranked = _select_top(scores, None, self.coverage_frequency_threshold)
        if self.coverage_top_k is None:
            return ranked
        group_counts: dict[object, int] = {}
        retained = []
        for key in map(key_fn, ranked["token"].to_pylist()):
            group_counts[key] = group_counts.get(key, 0) + 1
            retained.append(group_counts[key] <= self.coverage_top_k)
        return ranked.filter(pa.array(retained, pa.bool_()))


def _parse_number(name: str, value: Any) -> float:
    """Convert the option `name` to a float. As in tf.Transform, it may be a string."""
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} must be a number, not {value!r}") from error


def _exclude_unwritable(scores: pa.Table) -> pa.Table:
    mask = find_unwritable_tokens(scores["token"].combine_chunks())
    return scores.filter(pc.invert(mask)) if mask.true_count else scores


def _exclude_tokens(table: pa.Table, tokens: pa.Array) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table["token"], tokens)))


def _select_top(scores: pa.Table, top_k: int | None, threshold: float | None) -> pa.Table:
    values = scores["score"].to_numpy()
    min_score = -np.inf if threshold is None else threshold
    if top_k is not None and top_k < len(values):
        min_score = max(min_score, np.partition(values, -top_k)[-top_k])
    retained = scores if min_score == -np.inf else scores.filter(values >= min_score)
    return retained.sort_by(_SORT_KEYS)[:top_k]


def compute_information_scores(
    tokens: pa.Table,
    pairs: pa.Table,
    labels: pa.Table,
    total: float,
    *,
    adjusted: bool,
    min_diff_from_avg: float | None,
) -> Array:
    """Return each token's term of the mutual information with the label, in bits times rows.

    The tables have the weight of each token, token-label pair and label; `total` is the weight of
    all rows. `adjusted` subtracts the expected value (Vinh, Epps and Bailey, 2009).
    """
    token_weights = tokens["weight"].to_numpy()
    if np.round(token_weights.max(initial=0)) > np.round(total):
        raise DataError(
            "a token occurs more often than there are rows, so it cannot be scored against the "
            "labels; pass the tokens through deduplicate_tensor_per_row first"
        )
    if min_diff_from_avg is None:
        min_diff_from_avg = int(np.interp(total, [1e4, 1e6], [2, 25]))
    token_indices = pc.index_in(pairs["values"], tokens["values"]).to_numpy()
    label_indices = pc.index_in(pairs["labels"], labels["labels"]).to_numpy()
    scores = np.zeros(len(token_weights))
    for label, label_weight in enumerate(labels["weight"].to_pylist()):
        has_label = label_indices == label
        joint = np.bincount(
            token_indices[has_label], pairs["weight"].to_numpy()[has_label], len(token_weights)
        )
        information = _compute_information(joint, token_weights, label_weight, total)
        if adjusted:
            distinct, inverse = np.unique(token_weights, return_inverse=True)
            information -= expected_information(distinct, label_weight, total)[inverse]
        is_significant = (
            np.abs(joint - token_weights * label_weight / (total or 1)) >= min_diff_from_avg
        )
        scores += np.where(is_significant, information, 0.0)
    return np.where(np.round(token_weights) == np.round(total), 0.0, scores)


def _compute_information(
    joint: Array, token_weights: Array, label_weight: float, total: float
) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(
            joint > 0, joint * np.log2(joint * total / (token_weights * label_weight)), 0.0
        )
