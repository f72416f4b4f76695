"""The step that scores a simple model, to compare the jobs of a sweep."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise import core
from spanwise.core.arrow.leaves import unnest_type
from spanwise.core.arrow.nested import decode_array, flatten_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline._text import format_hint

_MAX_CLASS_COUNT = 20
_NUMERIC_TYPES = (ScalarType.BOOLEAN, ScalarType.INTEGER, ScalarType.FLOAT)


@dataclass(frozen=True, kw_only=True)
class Score(Step):
    """Trains a scikit-learn model on one split, and adds its score on another to `run.metrics`.

    The features are the numeric scalars and fixed-size vectors of `transformed/`, or without a
    transform those of `dataset/`. The metric is `auc` for two classes, `accuracy` for up to 20
    integer classes or any text classes, and otherwise `r2`. `conf/score/` explains the options.
    """

    label: str | None
    model: Literal["linear", "gradient_boosting"] = "linear"
    train_split: str = "train"
    eval_split: str = "eval"
    max_rows: int = 200_000

    requires = (StepResult.LAYOUT,)
    requires_valid_data = True

    def __post_init__(self) -> None:
        if self.label is None:
            raise core.ConfigError("scoring a model needs a label: add label=COLUMN")
        _import_sklearn("base")

    def run(self, run: Run) -> None:
        name = "transformed" if run.output.path("transformed").exists() else "dataset"
        train, evaluation = (
            self._load_rows(run, name, split) for split in (self.train_split, self.eval_split)
        )
        columns = [f.name for f in train.schema if f.name != self.label and _is_numeric(f.type)]
        if not columns:
            raise core.DataError(f"{name}/ has no numeric feature to train a model on")
        labels = train[self.label].to_numpy()
        class_count = len(np.unique(labels))
        is_integer = labels.dtype.kind in "iub"
        is_classification = (
            class_count == 2
            or labels.dtype.kind == "O"
            or (is_integer and class_count <= _MAX_CLASS_COUNT)
        )
        metric = "r2" if not is_classification else "auc" if class_count == 2 else "accuracy"
        model = self._make_model(is_classification).fit(_to_matrix(train, columns), labels)
        scorer = _import_sklearn("metrics").get_scorer("roc_auc" if metric == "auc" else metric)
        eval_labels = evaluation[self.label].to_numpy()
        run.metrics[metric] = scorer(model, _to_matrix(evaluation, columns), eval_labels)

    def _load_rows(self, run: Run, name: str, split: str) -> pa.Table:
        row_count = min(run.rows["splits"].get(split, 0), self.max_rows)
        if not row_count:
            raise core.DataError(f"cannot score a model: the split {split!r} has no rows")
        table = run.output.read_dataset(name, f"{split}[:{row_count}]")
        if self.label not in table.column_names:
            hint = format_hint(self.label, table.column_names)
            raise core.ConfigError(f"label={self.label} is not a column of {name}/.{hint}")
        return table.filter(pc.invert(table[self.label].is_null(nan_is_null=True)))

    def _make_model(self, is_classification: bool) -> Any:
        if self.model == "gradient_boosting":
            suffix = "Classifier" if is_classification else "Regressor"
            return getattr(_import_sklearn("ensemble"), f"HistGradientBoosting{suffix}")(
                random_state=0
            )
        linear = _import_sklearn("linear_model")
        model = linear.LogisticRegression(max_iter=1000) if is_classification else linear.Ridge()
        imputer = _import_sklearn("impute").SimpleImputer(keep_empty_features=True)
        return _import_sklearn("pipeline").make_pipeline(imputer, model)


def _import_sklearn(module: str) -> ModuleType:
    return core.import_extra(f"sklearn.{module}", extra="sklearn", feature="score=")


def _is_numeric(data_type: pa.DataType) -> bool:
    value_type, shape = unnest_type(data_type)
    return classify_type(value_type) in _NUMERIC_TYPES and len(shape) <= 1 and all(shape)


def _to_matrix(table: pa.Table, columns: list[str]) -> NDArray[np.float64]:
    """Return the values of `columns` side by side, with NaN for null."""
    blocks = []
    for name in columns:
        array = decode_array(table[name].combine_chunks())
        is_valid, width = np.asarray(array.is_valid()), getattr(array.type, "list_size", 1)
        values = flatten_list(array) if pa.types.is_nested(array.type) else array.drop_null()
        block = np.full((len(array), width), np.nan)
        block[is_valid] = np.asarray(values.cast(pa.float64(), safe=False)).reshape(-1, width)
        blocks.append(block)
    return np.hstack(blocks)
