"""Recipes as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from spanwise import stats
from spanwise.core import ConfigError, DataError, as_source
from spanwise.preprocess._auto.selection import MAX_TARGET_CLASSES, auto_recipe
from spanwise.preprocess._backends.arrow import evaluate_program
from spanwise.preprocess._fitting.fit import fit
from spanwise.preprocess._recipes.recipe import Recipe
from spanwise.preprocess.program import Output, get_fixed_size

_ROW_NUMBER_COLUMN = "__row_number__"
_LABEL_COLUMN = "__label__"


class RecipeTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transforms a data frame or an array into one float32 matrix, with NaN for missing values.

    `fit_transform` gives out-of-fold target encodings, and `transform` those of the whole fit.
    The label is `y`, and is never part of the matrix.

    Args:
        recipe: A `Recipe`, or a dict of each column's steps. None chooses a recipe from the data.
            The columns of an array are named `x0`, `x1` and so on.

    Attributes:
        fitted_: The `FittedRecipe`, for `apply_row`, `save` and `export_onnx`.
    """

    def __init__(self, recipe: Recipe | Mapping[str, Any] | None = None) -> None:
        self.recipe = recipe

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit_table(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float32]:
        return self._make_matrix(self._fit_table(X, y), training=True)

    def transform(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self)
        return self._make_matrix(self._to_table(X, is_fit=False), training=False)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the name of each column of the matrix. `input_features` is only validated."""
        check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to {self.n_features_in_}, "
                f"not {len(input_features)}"
            )
        outputs = self.fitted_.serving_program.outputs
        return np.array(
            [n for x in outputs for n in self.fitted_.get_feature_names(x.name)], object
        )

    def _to_table(self, X: Any, *, is_fit: bool) -> pa.Table:
        if type(X) is dict or hasattr(X, "__arrow_c_stream__"):
            # scikit-learn never treats the index of a pandas frame as a feature.
            frame = X.reset_index(drop=True) if hasattr(X, "reset_index") else X
            table = as_source(frame).to_table()
            if is_fit:
                self.n_features_in_ = table.num_columns
                self.feature_names_in_ = np.array(table.column_names, object)
            return table
        array = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, array, reset=is_fit, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(array.shape[1])])
        return pa.table(
            [pa.array(column, from_pandas=True) for column in array.T], names=list(names)
        )

    def _fit_table(self, X: Any, y: Any) -> pa.Table:
        """Fit, and return the table that was fitted."""
        table = self._to_table(X, is_fit=True)
        label = self.recipe.label if isinstance(self.recipe, Recipe) else None
        if y is not None and label not in table.column_names:
            label = label or _LABEL_COLUMN
            table = table.append_column(label, _convert_target(y, len(table), self.recipe is None))
        elif label not in table.column_names:
            label = None
        if self.recipe is None:
            statistics = stats.generate_statistics(table)
            recipe = auto_recipe(statistics, table.schema, label, data=table, dense=True)
        else:
            recipe = self.recipe if isinstance(self.recipe, Recipe) else Recipe(self.recipe, label)
            recipe = replace(recipe, label=label)
        fold_keys = None
        if any(plan.is_cross_fitted for plan in recipe.parse_plans().values()):
            fold_keys = [_ROW_NUMBER_COLUMN]
            table = table.append_column(_ROW_NUMBER_COLUMN, pa.array(np.arange(len(table))))
            recipe = replace(recipe, columns={**recipe.columns, _ROW_NUMBER_COLUMN: "drop"})
        fitted = fit(recipe, table, fold_keys=fold_keys)
        if not fitted.serving_program.outputs:
            raise ConfigError(
                f"the recipe has no features apart from the label: {dict(recipe.notes)}"
            )
        for output in fitted.serving_program.outputs:
            _get_width(output)
        self.fitted_ = fitted
        return table

    def _make_matrix(self, table: pa.Table, *, training: bool) -> NDArray[np.float32]:
        program = self.fitted_.batch_function(training=training).program
        program = program.exclude_columns(filter(None, [self.fitted_.recipe.label]))
        if absent := sorted(set(program.columns).difference(table.column_names)):
            raise DataError(f"X has no column {', '.join(map(repr, absent))}")
        bounds = np.cumsum([0, *map(_get_width, program.outputs)])
        matrix, start = np.empty((len(table), bounds[-1]), np.float32, order="F"), 0
        for batch in as_source(table.select(program.columns)).settled().batches():
            rows, start = matrix[start : start + len(batch)], start + len(batch)
            for index, (values, valid, _) in enumerate(evaluate_program(program, batch)):
                block = rows[:, bounds[index] : bounds[index + 1]]
                block[:] = (values if valid is None else np.where(valid, values, np.nan)).reshape(
                    block.shape
                )
        return matrix


def _get_width(output: Output) -> int:
    width = get_fixed_size(output.node.shape)
    if width is None or output.node.dtype == "string":
        raise ConfigError(
            f"column {output.name!r} is text or a list of variable length, which a matrix cannot "
            "hold; end its steps with vocabulary and one_hot, or drop it"
        )
    return width


def _convert_target(y: Any, row_count: int, detect_classes: bool) -> pa.Array:
    """Return `y` as a column. Of a multi-output target, that is the first output."""
    array = np.asarray(y)
    target = pa.array(column_or_1d(array[:, 0] if array.ndim == 2 else array), from_pandas=True)
    if len(target) != row_count:
        raise DataError(f"y has {len(target)} values, but X has {row_count} rows")
    is_multiclass = (
        pa.types.is_integer(target.type) and 2 < len(target.unique()) <= MAX_TARGET_CLASSES
    )
    return target.cast(pa.string()) if detect_classes and is_multiclass else target
