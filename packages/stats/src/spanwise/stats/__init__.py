"""Dataset statistics in TensorFlow Data Validation's format, computed in one pass."""

from spanwise.stats._constants import ALL_EXAMPLES, BYTES_PLACEHOLDER, LARGE_PLACEHOLDER
from spanwise.stats._features.paths import format_path
from spanwise.stats._options import StatsOptions
from spanwise.stats._plan import StatisticsPlan, generate_statistics
from spanwise.stats._proto.feature_path import FeaturePath
from spanwise.stats._proto.io import load_statistics, write_statistics
from spanwise.stats._proto.merge import merge_statistics
from spanwise.stats._proto.to_arrow import statistics_table
from spanwise.stats._proto.views import (
    FeatureView,
    QuantileGrid,
    feature_views,
    get_feature_stats,
    get_slice_stats,
)
from spanwise.stats._slicing.slicer import get_feature_value_slicer

__all__ = [
    "ALL_EXAMPLES",
    "BYTES_PLACEHOLDER",
    "LARGE_PLACEHOLDER",
    "FeaturePath",
    "FeatureView",
    "QuantileGrid",
    "StatisticsPlan",
    "StatsOptions",
    "feature_views",
    "format_path",
    "generate_statistics",
    "get_feature_stats",
    "get_feature_value_slicer",
    "get_slice_stats",
    "load_statistics",
    "merge_statistics",
    "statistics_table",
    "write_statistics",
]
