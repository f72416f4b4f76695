"""Detection of natural language in string features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from spanwise.core.arrow.leaves import Path
from spanwise.stats._features.arrays import get_values
from spanwise.stats._features.types import ValueKind
from spanwise.stats._segments import Array
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Moments

_PREFIX_LENGTH = 100
_MIN_WORD_COUNT = 3
_MIN_MEAN_LENGTH, _MAX_MEAN_LENGTH = 2.5, 8


@dataclass(frozen=True, kw_only=True)
class TextDomains(base.FeatureGenerator[Moments], base.MetricGenerator):
    """Detects features whose values mostly start with three or more words of typical length."""

    def compute_metrics(self, batch: pa.RecordBatch) -> Iterator[tuple[Path, str, Array]]:
        for path, _ in self._iter_features(batch, ValueKind.TEXT):
            text = base.decode_utf8(get_values(batch, path).values)
            if text is None:
                yield path, "not text", np.ones(1)
                continue
            prefixes = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(text, 0, _PREFIX_LENGTH))
            words = pc.utf8_split_whitespace(prefixes)
            counts = pc.list_value_length(words).to_numpy()
            word_lengths = pc.utf8_length(words.flatten())
            totals = np.bincount(pc.list_parent_indices(words), word_lengths, len(words))
            is_typical = (totals >= _MIN_MEAN_LENGTH * counts) & (
                totals <= _MAX_MEAN_LENGTH * counts
            )
            yield path, "matches", is_typical & (counts >= _MIN_WORD_COUNT)

    def add_stats(self, feature: FeatureNameStatistics, metrics: dict[str, base.Metric]) -> None:
        if "not text" in metrics:
            return
        matches = metrics["matches"]
        if base.matches_domain(matches.sum, matches.count):
            match_rate = matches.sum / matches.count
            feature.custom_stats.add(name="domain_info", str="natural_language_domain {}")
            feature.custom_stats.add(name="natural_language_match_rate", num=match_rate)
