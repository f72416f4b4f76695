"""Vocabularies, whose ids keep their meaning from one fit to the next."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core import ConfigError


@dataclass(frozen=True)
class Vocabulary:
    """Tokens in the order of their ids, and the ids of out-of-vocabulary (OOV) tokens.

    The `oov_count` OOV ids start at `oov_start`, the size of the first fit. Tokens that later fits
    add get the ids after them.
    """

    tokens: pa.Array
    """Of type large_binary; an integer token is its decimal text."""
    oov_start: int
    oov_count: int

    @property
    def id_count(self) -> int:
        return len(self.tokens) + self.oov_count

    @property
    def ids(self) -> NDArray[np.int64]:
        """The id of each token."""
        indices = np.arange(len(self.tokens))
        return np.where(indices < self.oov_start, indices, indices + self.oov_count)

    def decode(self, ids: Any) -> Any:
        """Return the token of each id as text, with None for an OOV id or an invalid one.

        `ids` is an array, a tensor or nested lists. The result has its shape, as nested lists.
        """
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = ids.to_pylist()
        elif hasattr(ids, "tolist"):
            ids = ids.tolist()
        if not isinstance(ids, Iterable):
            return self.decode([ids])[0]
        return self._decode_array(pa.array(ids, from_pandas=True))

    def _decode_array(self, ids: pa.Array) -> list[Any]:
        if pa.types.is_list(ids.type):
            items = iter(self._decode_array(ids.flatten()))
            lengths = ids.value_lengths().to_pylist()
            return [None if n is None else list(itertools.islice(items, n)) for n in lengths]
        tokens = self.tokens.take(pc.index_in(ids.cast(pa.int64()), pa.array(self.ids)))
        return [None if t is None else t.decode(errors="replace") for t in tokens.to_pylist()]


def decode_tokens(tokens: pa.Array, dtype: str) -> pa.Array:
    """Return large_binary tokens as `Lookup` keys for a column of `dtype`."""
    if dtype == "string":
        return tokens
    try:
        integers = tokens.cast(pa.large_string()).cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise ConfigError(f"the column has integers, but a token is not one: {error}") from error
    if pc.count_distinct(integers).as_py() < len(integers):
        raise ConfigError("the column has integers, but two tokens spell the same integer")
    return integers


def build_vocabulary(
    ranked: pa.Array,
    reserved_tokens: Sequence[str | int],
    top_k: int | None,
    oov_count: int,
    previous: Vocabulary | None,
) -> Vocabulary:
    """Return the reserved or previous tokens, followed by the new ones of `ranked` that fit."""
    head = reserved = pa.array([str(token) for token in reserved_tokens], pa.large_binary())
    if previous is not None:
        head = previous.tokens
        if not head[: len(reserved)].equals(reserved):
            raise ConfigError(
                f"reserved_tokens {list(reserved_tokens)} are not the first tokens of the previous "
                "fit, so its ids cannot be kept; fit without `previous`"
            )
    added = ranked.filter(pc.invert(pc.is_in(ranked, head))) if len(head) else ranked
    if top_k is not None:
        added = added[: max(len(reserved) + top_k - len(head), 0)]
    tokens = pa.concat_arrays([head, added])
    if previous is None:
        return Vocabulary(tokens, len(tokens), oov_count)
    if not previous.oov_count:
        return Vocabulary(tokens, len(head), oov_count)
    if oov_count != previous.oov_count and previous.oov_start < len(head):
        raise ConfigError(
            f"num_oov_buckets was {previous.oov_count} in the previous fit, and changing it to "
            f"{oov_count} would change the ids of tokens; fit without `previous`"
        )
    return Vocabulary(tokens, previous.oov_start, oov_count)
