"""Pearson correlations between numeric features."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path
from spanwise.stats._buffer import BufferState
from spanwise.stats._features.arrays import get_values, to_numbers
from spanwise.stats._features.paths import FeatureName
from spanwise.stats._features.types import NUMERIC_KINDS
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Covariance

_MAX_FEATURES = 1000


@dataclass(frozen=True)
class _FeatureCovariance:
    """A covariance summary, and the feature path of each of its columns."""

    paths: list[Path]
    covariance: Covariance

    @property
    def size(self) -> int:
        return self.covariance.size

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        paths = _check_feature_count(sorted({path for part in parts for path in part.paths}))
        indices = dict(zip(paths, itertools.count()))
        aligned = [
            part.covariance.expand_columns([indices[path] for path in part.paths], len(paths))
            for part in parts
        ]
        return cls(paths, Covariance.merge(aligned))

    def to_plain(self) -> list[Any]:
        return [self.paths, self.covariance.to_plain()]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Self:
        return cls(plain[0], Covariance.from_plain(plain[1]))


@dataclass(frozen=True, kw_only=True)
class Correlations(base.FeatureGenerator[_FeatureCovariance]):
    """Covariance and correlation of each pair, over the rows where each has one finite value."""

    categorical: Sequence[FeatureName] = ()
    """Numeric features to exclude."""

    SUMMARY_CLASS = _FeatureCovariance
    PATH_LIST_FIELDS = ("features", "categorical")

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> _FeatureCovariance:
        summary = _FeatureCovariance([], Covariance.of(np.empty((0, 0))))
        for batch in batches:
            summary = _FeatureCovariance.merge([summary, self._summarize_batch(batch)])
        return summary

    def result(self, state: BufferState[_FeatureCovariance]) -> DatasetFeatureStatistics:
        summary, dataset = self.summarize_state(state), DatasetFeatureStatistics()
        pairs = summary.covariance
        correlation, covariance = pairs.correlation, pairs.covariance
        for x, y in np.argwhere(np.triu(pairs.count, 1)).tolist():
            dataset.cross_features.add(
                path_x={"step": summary.paths[x]},
                path_y={"step": summary.paths[y]},
                count=int(pairs.count[x, y]),
                num_cross_stats={"correlation": correlation[x, y], "covariance": covariance[x, y]},
            )
        return dataset

    def _summarize_batch(self, batch: pa.RecordBatch) -> _FeatureCovariance:
        numeric = self._iter_features(batch, *NUMERIC_KINDS)
        paths = _check_feature_count([path for path, _ in numeric if path not in self.categorical])
        columns = np.full((len(paths), batch.num_rows), np.nan)
        for column, path in zip(columns, paths, strict=True):
            values, rows = get_values(batch, path)
            column[rows] = to_numbers(values)
            column[np.bincount(rows, minlength=batch.num_rows) > 1] = np.nan
        return _FeatureCovariance(paths, Covariance.of(columns.T))


def _check_feature_count(paths: list[Path]) -> list[Path]:
    if len(paths) > _MAX_FEATURES:
        raise DataError(
            f"correlations support at most {_MAX_FEATURES:,} numeric features, not {len(paths):,}; "
            "select some with Correlations(features=...) or feature_allowlist"
        )
    return paths
