"""The steps for each class of column. Every choice fits in one pass and exports to ONNX."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from spanwise import stats
from spanwise.core import Cache, Runner, scan
from spanwise.preprocess._auto.profile import ColumnProfile, has_index_name
from spanwise.preprocess._fitting.accumulator import SummaryAccumulator
from spanwise.preprocess._recipes.inputs import make_inputs
from spanwise.preprocess._recipes.recipe import Recipe
from spanwise.preprocess._steps.context import SummaryRequest, to_tokens
from spanwise.preprocess._steps.temporal import TIME_PART_SIZES
from spanwise.preprocess.program import Input, make_read
from spanwise.stats.summaries import TopValues

type Steps = list[Any]

_MISSING_TOKEN = "<missing>"
_MAX_CATEGORIES = 50_000
_MAX_WORDS = 20_000
_MAX_ONE_HOT_CATEGORIES = 40
_MAX_MULTI_HOT_TOKENS = 256
_MULTI_HOT_BUCKETS = 10
MAX_TARGET_CLASSES = 10


def auto_recipe(
    statistics: Any,
    schema: pa.Schema,
    label: str | None = None,
    *,
    data: Any = None,
    inputs: Mapping[str, Input] | None = None,
    previous: Recipe | None = None,
    changed_columns: Collection[str] = (),
    dense: bool = False,
    runner: Runner | None = None,
    cache: Cache | None = None,
) -> Recipe:
    """Choose steps for each column. The recipe's `notes` say why any column was omitted.

    Args:
        statistics: The result of `stats.generate_statistics` for the training rows.
        schema: Their Arrow schema.
        label: A text label becomes class ids, and any other is kept unchanged.
        data: The same rows. If given, integer columns with more distinct values than `statistics`
            counts are read with `runner` and `cache`, to tell identifiers from repeated ids.
        inputs: What will be passed to `fit` as `inputs`, if anything.
        previous: A previous recipe. Its choice for each column stays, so that a column which
            crosses a threshold does not change what a model receives.
        changed_columns: The columns to choose for again, because their types have changed.
        dense: Whether every feature must be a fixed number of quantities, for a model that takes
            one matrix. Categories are then one-hot, count or target encoded rather than ids.
    """
    dataset = stats.get_slice_stats(statistics)
    views = stats.feature_views(dataset)
    if inputs is None:
        ranges = {path: _get_leaf_range(view, dataset.num_examples) for path, view in views.items()}
        inputs = make_inputs(schema, ranges)
    readable = {x.path[0] for x in inputs.values()}
    notes = {name: "a recipe cannot read its type" for name in schema.names if name not in readable}
    counted = {n: x for n, x in inputs.items() if x.path in views and x.arrow_type != pa.null()}
    distinct_counts = _count_distinct(counted, views, data, runner, cache)
    profiles = {
        name: ColumnProfile(
            x,
            views[x.path],
            dataset.num_examples,
            distinct_counts[name],
            has_index_name(name, schema),
        )
        for name, x in counted.items()
        if views[x.path].common.tot_num_values
    }
    feature_count = sum(not profile.input.matches_name(label) for profile in profiles.values())
    columns: dict[str, Steps] = {}
    for name, raw_input in inputs.items():
        profile = profiles.get(name)
        if raw_input.matches_name(label):
            if profile and _has_classes(profile):
                columns[name] = [{"vocabulary": {"num_oov_buckets": 0}}]
        elif profile is None:
            notes[name] = "it has no values"
        elif reason := profile.get_drop_reason(is_only_feature=feature_count == 1):
            notes[name] = reason
        else:
            columns[name], derived = _choose_steps(profile, dense, profiles.get(label or ""))
            for suffix, steps in derived.items():
                if f"{name}_{suffix}" not in inputs:
                    columns[f"{name}_{suffix}"] = [{"from": name}, *steps]
    if previous is not None:
        candidates = [n for n, x in inputs.items() if {n, x.path[0]}.isdisjoint(changed_columns)]
        return _keep_choices(columns, notes, label, previous, {n: inputs[n] for n in candidates})
    return Recipe(columns, label, notes=notes)


def _get_leaf_range(view: stats.FeatureView, row_count: int) -> tuple[int, int, bool]:
    common = view.common
    is_complete = common.num_non_missing == row_count and not view.num_null_values
    # Within a struct the lengths are those of one item, not of one row.
    max_count = max(common.max_num_values, 2) if len(view.path) > 1 else common.max_num_values
    return common.min_num_values if is_complete else 0, max_count, False


def _count_distinct(
    inputs: Mapping[str, Input],
    views: Mapping[tuple[str, ...], stats.FeatureView],
    data: Any,
    runner: Runner | None,
    cache: Cache | None,
) -> dict[str, int | None]:
    counts = {name: views[x.path].unique for name, x in inputs.items()}
    accumulators = {
        name: SummaryAccumulator(SummaryRequest(TopValues, {"values": to_tokens(make_read(x))}))
        for name, x in inputs.items()
        if counts[name] is None and pa.types.is_integer(x.arrow_type) and not x.shape
    }
    if data is not None and accumulators:
        result = scan(
            data, list(accumulators.values()), runner=runner, cache=cache, label="Counting"
        )
        counts |= zip(accumulators, (int(s.unique[0]) for s in result.results()), strict=True)
    return counts


def _has_classes(label: ColumnProfile) -> bool:
    return label.input.dtype == "string" and label.is_category and not label.get_drop_reason()


def _choose_steps(
    profile: ColumnProfile, dense: bool, label: ColumnProfile | None
) -> tuple[Steps, dict[str, Steps]]:
    """Return the steps of a column, and those of the columns derived from it, by suffix."""
    shape, arrow_type = profile.input.shape, profile.input.arrow_type
    if profile.is_prose:
        tokenize = {"tokenize": {"split_unspaced": True}} if profile.is_unspaced else "tokenize"
        return ["lowercase", tokenize, *_encode_token_lists(_MAX_WORDS, dense)], {}
    if profile.is_category and shape:
        return _encode_token_lists(_MAX_CATEGORIES, dense), {}
    if profile.is_category:
        return _encode_dense_category(profile, label) if dense else (_encode_ids(profile), {})
    if dense and None in shape:
        return [{"bucketize": _MULTI_HOT_BUCKETS}, "one_hot"], {}
    # Zero is the mean of scaled values.
    fill = [] if None in shape else [{"fill_missing": 0}]
    steps: Steps = [*fill] if arrow_type == pa.bool_() else ["z_score", *fill]
    derived: dict[str, Steps] = {}
    if not shape and profile.input.time_unit:
        time_zone = getattr(arrow_type, "tz", None)
        for part in ("month", "day_of_week", *["hour"] * pa.types.is_timestamp(arrow_type)):
            options = (
                {"part": part, "time_zone": time_zone} if time_zone not in (None, "UTC") else part
            )
            derived[part] = [{"time_part": options}, {"fill_missing": TIME_PART_SIZES[part]}]
    if not shape and profile.has_missing_values:
        derived["missing"] = ["is_missing"]
    return steps, derived


def _encode_token_lists(top_k: int, dense: bool) -> Steps:
    options = {"top_k": _MAX_MULTI_HOT_TOKENS if dense else top_k, "approximate": True}
    return [{"vocabulary": options}, *["one_hot"] * dense]


def _encode_ids(profile: ColumnProfile) -> Steps:
    options = {"top_k": _MAX_CATEGORIES, "approximate": True}
    is_text = profile.input.dtype == "string"
    if is_text and "" in profile.view.value_counts():
        # An ONNX request cannot distinguish an empty string from a missing one, so they share id 0.
        return [{"fill_missing": ""}, {"vocabulary": options | {"reserved_tokens": [""]}}]
    reserved_tokens = [_MISSING_TOKEN if is_text else -1]
    return [{"vocabulary": options | {"reserved_tokens": reserved_tokens}}, {"fill_missing": 0}]


def _encode_dense_category(
    profile: ColumnProfile, label: ColumnProfile | None
) -> tuple[Steps, dict[str, Steps]]:
    is_text = profile.input.dtype == "string"
    if profile.distinct_count and profile.distinct_count <= _MAX_ONE_HOT_CATEGORIES:
        # An unknown token gets the id -1, which sets no indicator.
        return [*["fill_missing"] * is_text, {"vocabulary": {"num_oov_buckets": 0}}, "one_hot"], {}
    fill = {"fill_missing": "" if is_text else -1 if profile.input.dtype == "int64" else 0}
    targets: dict[str, Steps] = {}
    if label and not label.input.shape and label.input.dtype != "string":
        targets["target"] = [fill, "target_encode"]
    elif label and not label.input.shape and _has_classes(label):
        classes = list(label.view.value_counts())
        for name in classes[: 1 if len(classes) == 2 else MAX_TARGET_CLASSES]:
            targets[f"target_{name}"] = [fill, {"target_encode": {"positive_class": name}}]
    return [fill, "count_encode", "log"], targets


def _keep_choices(
    columns: Mapping[str, Steps],
    notes: Mapping[str, str],
    label: str | None,
    previous: Recipe,
    unchanged_inputs: Mapping[str, Input],
) -> Recipe:
    plans = previous.parse_plans()
    mentioned = {*previous.notes, *(name for plan in plans.values() for name in plan.sources)}
    kept = {
        name
        for name, x in unchanged_inputs.items()
        if x.matches_name(label) == x.matches_name(previous.label)
        and (name in mentioned or x.matches_name(label))
    }

    def is_kept(name: str, steps: Steps) -> bool:
        first = steps[0] if steps else None
        return (first.get("from", name) if isinstance(first, Mapping) else name) in kept

    return Recipe(
        {name: steps for name, steps in previous.columns.items() if is_kept(name, steps)}
        | {name: steps for name, steps in columns.items() if not is_kept(name, steps)},
        label,
        notes={name: note for name, note in previous.notes.items() if name in kept}
        | {name: note for name, note in notes.items() if name not in kept},
    )
