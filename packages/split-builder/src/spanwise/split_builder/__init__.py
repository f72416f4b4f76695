"""Deterministic splits, shuffles and shards that TensorFlow Datasets loads."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.split_builder._api import build_dataset, write_dataset
    from spanwise.split_builder._beam_splits import PipelineProxy
    from spanwise.split_builder._builder import SplitBuilder, SplitInfoFuture
    from spanwise.split_builder._features.audio import Audio
    from spanwise.split_builder._features.base import Documentation, Feature
    from spanwise.split_builder._features.bounding_box import BBox, BBoxFeature, BBoxFormat
    from spanwise.split_builder._features.class_label import ClassLabel
    from spanwise.split_builder._features.containers import Dataset, FeaturesDict, Sequence
    from spanwise.split_builder._features.image import Image, LabeledImage
    from spanwise.split_builder._features.tensor import Encoding, Scalar, Tensor, Text
    from spanwise.split_builder._features.translation import (
        Translation,
        TranslationVariableLanguages,
    )
    from spanwise.split_builder._features.video import Video
    from spanwise.split_builder._incremental import IncrementalBuild
    from spanwise.split_builder._layout.columnar import plan_columnar_layout
    from spanwise.split_builder._layout.layout import Layout, LayoutConflict
    from spanwise.split_builder._layout.observer import LayoutObserver, Observations
    from spanwise.split_builder._layout.planner import plan_layout
    from spanwise.split_builder._rules.base import SplitRule
    from spanwise.split_builder._rules.frequent_rows import FrequentRowCounter
    from spanwise.split_builder._rules.hash import HashRule, HashSplit, KFoldSplit, StratifiedSplit
    from spanwise.split_builder._rules.overrides import (
        SpanOverrides,
        apply_overrides,
        exclude_frequent_rows,
    )
    from spanwise.split_builder._rules.source import SourceSplit
    from spanwise.split_builder._rules.value import ColumnSplit, TimeSplit
    from spanwise.split_builder._storage.description import (
        DatasetDescription,
        Shard,
        describe_dataset,
    )
    from spanwise.split_builder._storage.metadata import (
        DatasetInfo,
        FileInfo,
        SplitInfo,
        is_dataset,
        read_split_names,
    )
    from spanwise.split_builder._storage.options import DatasetOptions
    from spanwise.split_builder._storage.reader import VerificationResult, load, verify_dataset
    from spanwise.split_builder._storage.shard_file import ShardFile
    from spanwise.split_builder._storage.versions import VERSIONS_DIRECTORY
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "VERSIONS_DIRECTORY",
    "Audio",
    "BBox",
    "BBoxFeature",
    "BBoxFormat",
    "ClassLabel",
    "ColumnSplit",
    "Dataset",
    "DatasetDescription",
    "DatasetInfo",
    "DatasetOptions",
    "Documentation",
    "Encoding",
    "Feature",
    "FeaturesDict",
    "FileInfo",
    "FrequentRowCounter",
    "HashRule",
    "HashSplit",
    "Image",
    "IncrementalBuild",
    "KFoldSplit",
    "LabeledImage",
    "Layout",
    "LayoutConflict",
    "LayoutObserver",
    "Observations",
    "PipelineProxy",
    "Scalar",
    "Sequence",
    "Shard",
    "ShardFile",
    "SourceSplit",
    "SpanOverrides",
    "SplitBuilder",
    "SplitInfo",
    "SplitInfoFuture",
    "SplitRule",
    "StratifiedSplit",
    "Tensor",
    "Text",
    "TimeSplit",
    "Translation",
    "TranslationVariableLanguages",
    "VerificationResult",
    "Video",
    "apply_overrides",
    "build_dataset",
    "describe_dataset",
    "exclude_frequent_rows",
    "is_dataset",
    "load",
    "plan_columnar_layout",
    "plan_layout",
    "read_split_names",
    "verify_dataset",
    "write_dataset",
]
