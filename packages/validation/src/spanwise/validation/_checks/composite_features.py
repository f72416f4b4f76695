"""Checks of sparse and weighted features, which have only custom statistics."""

from collections import Counter
from collections.abc import Iterator

from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.core.formatting import format_count
from spanwise.stats import format_path
from spanwise.validation._finding import Finding, make_unevaluated_finding
from spanwise.validation._schema.accessors import iter_sparse_features, iter_weighted_features
from spanwise.validation._statistics.dataset_view import DatasetView

SCHEMA_REQUIRED_REASON = "it takes statistics that were computed with this schema"

# By schema field and kind suffix: the custom statistics that must be 0 and, if they count rows,
# a description of those rows.
_ZERO_STATISTICS = {
    "sparse_feature": {
        "MISSING_VALUE": (["missing_value"], "indices but no values"),
        "MISSING_INDEX": (["missing_index"], "values but no indices"),
        "LENGTH_MISMATCH": (["min_length_diff", "max_length_diff"], None),
    },
    "weighted_feature": {
        "MISSING_VALUE": (["missing_value"], "weights but no values"),
        "MISSING_WEIGHT": (["missing_weight"], "values but no weights"),
        "LENGTH_MISMATCH": (["min_weight_length_diff", "max_weight_length_diff"], None),
    },
}


def check_composite_features(schema: Schema, dataset: DatasetView) -> Iterator[Finding]:
    composites = [(path, "sparse_feature") for path, _ in iter_sparse_features(schema)]
    composites += [(path, "weighted_feature") for path, _ in iter_weighted_features(schema)]
    if not composites:
        return
    used_paths = {path for path, feature in iter_features(schema) if not is_inactive(feature)}
    path_counts = Counter(path for path, _ in composites)
    for path, field in composites:
        if path in used_paths:
            kind, message = f"{field.upper()}_NAME_COLLISION", "Two features have this name."
            yield Finding(feature=format_path(path), kind=kind, constraint=field, message=message)
        elif path_counts[path] == 1:  # Otherwise the statistics may be those of another feature.
            yield from _check_components(path, field, dataset)
        used_paths.add(path)


def _check_components(path: Path, field: str, dataset: DatasetView) -> Iterator[Finding]:
    name = format_path(path)
    if path not in dataset.all_features:
        kind = f"{field.upper()}_LENGTH_MISMATCH"
        yield make_unevaluated_finding(name, kind, field, SCHEMA_REQUIRED_REASON)
        return
    custom = dataset.all_features[path].custom
    for suffix, (keys, row_description) in _ZERO_STATISTICS[field].items():
        statistics = [custom[key] for key in keys if key in custom]
        values = [entry.num for entry in statistics]
        values += [b.sample_count for entry in statistics for b in entry.rank_histogram.buckets]
        if observed := round(max(map(abs, values), default=0)):
            yield Finding(
                feature=name,
                kind=f"{field.upper()}_{suffix}",
                constraint=field,
                limit=0,
                observed=observed,
                rows_affected=observed if row_description else None,
                share=min(observed / dataset.row_count, 1) if row_description else None,
                message=f"There are {row_description} in {format_count(observed, 'row')}."
                if row_description
                else f"The lengths of its parts differ by up to {observed:,}.",
            )
