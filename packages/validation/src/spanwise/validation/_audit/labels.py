"""The checks of the label: leakage, conflicts, absent classes and missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spanwise.core.formatting import format_count, format_list, format_percent
from spanwise.stats import format_path
from spanwise.validation._audit import predictors
from spanwise.validation._audit.columns import Numbers
from spanwise.validation._audit.context import AuditContext, format_estimate, format_option
from spanwise.validation._audit.result import Note
from spanwise.validation._audit.row_sample import MAX_CLASSES, RowSample
from spanwise.validation._finding import ExampleRow, Finding
from spanwise.validation._formatting import format_value

_MIN_CLASSIFIER_SCORE = 0.95
_MIN_REGRESSOR_SCORE = 0.99
_MIN_TREND_SCORE = 0.9
_MIN_LINEAR_SCORE = 0.999
_MIN_LINEAR_SCORE_WITH_TREND = 0.99998
_MIN_ROWS = 30
_MIN_MINORITY_ROWS = 10
_MAX_FINDINGS = 20
_MAX_LISTED_CLASSES = 5


class LabelChecks:
    """The checks of the column `label` of `context`."""

    def __init__(self, context: AuditContext, label: str) -> None:
        self._context, self._label, self._feature = context, label, format_path([label])
        sketch = context.state.labels
        self._missing, self._classes = (sketch.select((sketch.keys == 0) == x) for x in (1, 0))
        self._label_index = context.plan.columns.index(label)
        self._is_numeric = label in context.plan.numeric
        counts = self._classes.key_counts
        is_few = len(counts) <= MAX_CLASSES or not self._is_numeric
        self._has_classes = sketch.is_exact and is_few and 2 * len(counts) <= counts.sum()

    def run_checks(self) -> Iterator[Finding | Note]:
        yield from self._check_leakage()
        yield from self._check_missing()
        if self._has_classes:
            yield from self._check_absent_classes()
            yield from self._check_conflicts()

    def _check_missing(self) -> Iterator[Note]:
        if count := int(self._missing.counts.sum()):
            fraction = format_percent(count / self._context.state.row_count)
            reader = self._context.reader
            rows = reader.select_rows(reader.get_rows(self._missing), self._context.num_examples)
            yield Note(
                kind="LABEL_MISSING",
                feature=self._feature,
                message=f"The label is missing in {format_count(count, 'row')} ({fraction}), "
                "which a model can neither learn from nor be evaluated on.",
                rows_affected=count,
                examples=self._context.read_examples(rows, [self._label]),
            )

    def _check_absent_classes(self) -> Iterator[Note]:
        context, sketch = self._context, self._classes
        for tag, split in enumerate(context.split_names):
            is_absent = ~np.isin(sketch.keys, sketch.keys[sketch.tags == tag])
            absent = sketch.select(is_absent)
            if not is_absent.any() or not context.state.split_counts[tag]:
                continue
            classes = absent.select(absent.is_first_tag)
            listed = classes.select(np.argsort(classes.first_rows)[:_MAX_LISTED_CLASSES])
            rows = context.reader.get_rows(listed).tolist()
            examples = context.read_examples(rows, [self._label])
            names = list(map(self._format_class, examples))
            yield Note(
                kind="CLASS_ABSENT",
                feature=self._feature,
                message=f"The split {split} has no row of the class "
                f"{format_list(names, _MAX_LISTED_CLASSES, total_count=len(classes.entries))} "
                f"({format_count(int(absent.counts.sum()), 'row')} in all). split=stratified "
                "gives each split its fraction of every class that has enough rows.",
                examples=examples[: context.num_examples],
            )

    def _check_conflicts(self) -> Iterator[Note]:
        context, sketch = self._context, self._context.state.features
        if set(context.plan.columns) <= {self._label, *context.plan.ids}:
            return
        has_conflict = np.bincount(sketch.key_indices) > 1
        if sampled_count := sketch.key_counts[has_conflict].sum():
            fraction = sampled_count / sketch.counts.sum()
            count = round(fraction * self._classes.counts.sum())
            yield Note(
                kind="LABEL_CONFLICT",
                feature=self._feature,
                message=f"In {format_estimate(count, sketch)} rows ({format_percent(fraction)}), "
                "another row has equal features and a different label.",
                rows_affected=count,
                examples=context.read_example_pairs(sketch, [self._label], with_splits=False),
            )

    def _check_leakage(self) -> Iterator[Finding]:
        plan, sample = self._context.plan, self._context.state.sample
        is_continuous = self._is_numeric and not self._has_classes
        usable_count = len(sample.rows) if self._has_classes else sample.capacity
        sample = sample.select(np.flatnonzero(sample.labels[:usable_count]))
        _, classes, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
        if len(classes) < _MIN_ROWS or len(classes) - counts.max() < _MIN_MINORITY_ROWS:
            return
        folds = (sample.groups % np.uint64(predictors.FOLD_COUNT)).astype(np.int64)
        # Both the sketch and `classes` are in the order of the labels' hashes.
        weights = np.ones(len(classes))
        if self._has_classes and len(self._classes.key_counts) == len(counts):
            weights = (self._classes.key_counts / counts)[classes]
        numbers = sample.values[:, self._label_index]
        values = predictors.compute_ranks(numbers) if is_continuous else classes
        if not np.ptp(values):  # Distinct 64-bit integers can be equal as floats.
            return
        target = predictors.Target(values, weights, folds)
        # In a time series, every column with a trend ranks the label perfectly.
        has_trend = (
            is_continuous
            and predictors.score_regressor(
                sample.rows.astype(np.float64), target, True, _MIN_TREND_SCORE
            )
            >= _MIN_TREND_SCORE
        )
        numeric, finding_count = set(plan.numeric), 0
        for name, feature in zip(plan.columns, sample.values.T, strict=True):
            if name == self._label or name in plan.sequential_ids or finding_count == _MAX_FINDINGS:
                continue
            if not is_continuous:
                finding = self._test_classifier(name, feature, name in numeric, target, sample)
            else:
                finding = self._test_regressor(
                    name, feature, name in numeric, target, sample, has_trend
                )
            if finding:
                finding_count += 1
                yield finding

    def _test_classifier(
        self,
        name: str,
        feature: Numbers,
        is_ordered: bool,
        target: predictors.Target,
        sample: RowSample,
    ) -> Finding | None:
        limit = _MIN_CLASSIFIER_SCORE
        score, index, is_missing = predictors.score_missingness(feature, target, _MIN_MINORITY_ROWS)
        if score >= limit:
            rows = self._context.reader.select_rows(sample.rows[target.values == index], 1)
            class_name = self._format_class(self._context.read_examples(rows, [self._label])[0])
            evidence = (
                f"It is {'missing' if is_missing else 'present'} "
                f"{'exactly' if score > 1 - 1e-9 else 'almost exactly'} when {self._label} is "
                f"{class_name}"
            )
        elif (score := predictors.score_classifier(feature, target, is_ordered, limit)) >= limit:
            majority = np.bincount(target.values, target.weights).max() / target.weights.sum()
            evidence = (
                f"It alone predicts {self._label} in "
                f"{format_percent(1 - (1 - score) * (1 - majority))} of held-out rows, against "
                f"{format_percent(majority)} for the most frequent class"
            )
        else:
            return None
        return self._make_finding(name, evidence, score, limit, sample)

    def _test_regressor(
        self,
        name: str,
        feature: Numbers,
        is_ordered: bool,
        target: predictors.Target,
        sample: RowSample,
        has_trend: bool,
    ) -> Finding | None:
        labels = sample.values[:, self._label_index]
        limit = _MIN_LINEAR_SCORE_WITH_TREND if has_trend else _MIN_LINEAR_SCORE
        score, subject = predictors.score_linear(feature, labels, target.folds), self._label
        if score < limit and not has_trend:
            limit, subject = _MIN_REGRESSOR_SCORE, f"the rank of {self._label}"
            score = predictors.score_regressor(feature, target, is_ordered, limit)
        if score < limit:
            return None
        evidence = f"It alone explains {format_percent(score)} of the variance in {subject}"
        return self._make_finding(name, evidence, score, limit, sample)

    def _make_finding(
        self, name: str, evidence: str, score: float, limit: float, sample: RowSample
    ) -> Finding:
        context = self._context
        remedy = (
            f"If it is not known at prediction time, use {format_option('source.exclude', [name])}"
        )
        if name in context.plan.entities and len(context.split_names) > 1:
            remedy += f"; if it identifies an entity, use {format_option('split.keys', [name])}"
        # The first row of each label comes before any second row of a label.
        order = np.argsort(context.reader.rank_rows(sample.rows))
        firsts = np.sort(np.unique(sample.labels[order], return_index=True)[1])
        indices = [*firsts[: context.num_examples], *range(min(context.num_examples, len(order)))]
        rows = sample.rows[order[list(dict.fromkeys(indices))[: context.num_examples]]]
        return Finding(
            kind="LABEL_LEAKAGE",
            severity="warning",
            feature=format_path([name]),
            message=f"{evidence}. {remedy}.",
            constraint=f"label {self._label}",
            limit=limit,
            observed=round(score, 6),
            examples=context.read_examples(sorted(rows.tolist()), [name, self._label]),
        )

    def _format_class(self, example: ExampleRow) -> str:
        value: Any = example["values"][self._label]
        if isinstance(value, list) and len(value) == 1:
            (value,) = value
        return str(value).lower() if isinstance(value, bool) else format_value(value)
