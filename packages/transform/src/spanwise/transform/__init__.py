"""Fit preprocessing once, and apply the same in training and serving."""

from typing import TYPE_CHECKING, Any

from spanwise.annotations import annotate_asset, make_and_track_object
from spanwise.preprocess import Recipe, auto_recipe
from spanwise.transform import experimental, tf_metadata
from spanwise.transform._analyzers.numeric import (
    accumulate,
    covariance,
    max,
    mean,
    min,
    pca,
    quantiles,
    size,
    sum,
    var,
)
from spanwise.transform._analyzers.vocabularies import count_per_key, vocabulary
from spanwise.transform._arrow.inference import input_spec
from spanwise.transform._export.storage import METADATA_FILE
from spanwise.transform._fitting.analysis import analyze
from spanwise.transform._fitting.fitted_transform import FittedTransform, convert_recipe, load
from spanwise.transform._fitting.input_columns import (
    get_analyze_input_columns,
    get_transform_input_columns,
)
from spanwise.transform._fitting.transform_output import TFTransformOutput
from spanwise.transform._mappers.buckets import (
    apply_buckets,
    apply_buckets_with_interpolation,
    bucketize,
    bucketize_per_key,
    estimated_probability_density,
    get_num_buckets_for_transformed_feature,
    histogram,
)
from spanwise.transform._mappers.lookups import apply_vocabulary, compute_and_apply_vocabulary
from spanwise.transform._mappers.missing_values import fill_missing, is_missing
from spanwise.transform._mappers.scalers import (
    scale_by_min_max,
    scale_by_min_max_per_key,
    scale_to_0_1,
    scale_to_0_1_per_key,
    scale_to_gaussian,
    scale_to_z_score,
    scale_to_z_score_per_key,
    signed_log,
    tukey_h_params,
    tukey_location,
    tukey_scale,
)
from spanwise.transform._mappers.text import bag_of_words, hash_strings, ngrams, tfidf, word_count
from spanwise.transform._mappers.time_parts import time_part
from spanwise.transform._runtime.batch_function import BatchFunction
from spanwise.transform._specs.schema_builder import DatasetMetadata
from spanwise.transform._tensors.layout import (
    deduplicate_tensor_per_row,
    segment_indices,
    sparse_tensor_left_align,
    sparse_tensor_to_dense_with_shape,
)

if TYPE_CHECKING:
    from spanwise.transform._fitting.keras_layer import TransformFeaturesLayer
else:

    def __getattr__(name: str) -> Any:
        # Keras is slow to import, and fitting does not need it.
        if name != "TransformFeaturesLayer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from spanwise.transform._fitting.keras_layer import TransformFeaturesLayer

        return TransformFeaturesLayer


__all__ = [
    "METADATA_FILE",
    "BatchFunction",
    "DatasetMetadata",
    "FittedTransform",
    "Recipe",
    "TFTransformOutput",
    "TransformFeaturesLayer",
    "accumulate",
    "analyze",
    "annotate_asset",
    "apply_buckets",
    "apply_buckets_with_interpolation",
    "apply_vocabulary",
    "auto_recipe",
    "bag_of_words",
    "bucketize",
    "bucketize_per_key",
    "compute_and_apply_vocabulary",
    "convert_recipe",
    "count_per_key",
    "covariance",
    "deduplicate_tensor_per_row",
    "estimated_probability_density",
    "experimental",
    "fill_missing",
    "get_analyze_input_columns",
    "get_num_buckets_for_transformed_feature",
    "get_transform_input_columns",
    "hash_strings",
    "histogram",
    "input_spec",
    "is_missing",
    "load",
    "make_and_track_object",
    "max",
    "mean",
    "min",
    "ngrams",
    "pca",
    "quantiles",
    "scale_by_min_max",
    "scale_by_min_max_per_key",
    "scale_to_0_1",
    "scale_to_0_1_per_key",
    "scale_to_gaussian",
    "scale_to_z_score",
    "scale_to_z_score_per_key",
    "segment_indices",
    "signed_log",
    "size",
    "sparse_tensor_left_align",
    "sparse_tensor_to_dense_with_shape",
    "sum",
    "tf_metadata",
    "tfidf",
    "time_part",
    "tukey_h_params",
    "tukey_location",
    "tukey_scale",
    "var",
    "vocabulary",
    "word_count",
]
