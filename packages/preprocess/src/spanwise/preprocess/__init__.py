"""Fit preprocessing recipes, apply them to tables and requests, and export them to ONNX."""

from typing import TYPE_CHECKING, Any

from spanwise.core import import_extra
from spanwise.preprocess._auto.selection import auto_recipe
from spanwise.preprocess._backends.arrow import BatchFunction
from spanwise.preprocess._fitting.fit import fit
from spanwise.preprocess._fitting.fitted import FittedRecipe, load
from spanwise.preprocess._fitting.storage import (
    METADATA_FILE,
    ONNX_FILE,
    is_saved_fit,
    load_vocabularies,
    write_fit_files,
)
from spanwise.preprocess._recipes.description import ColumnRecord
from spanwise.preprocess._recipes.inputs import infer_inputs
from spanwise.preprocess._recipes.recipe import Recipe
from spanwise.preprocess._steps.vocabulary import Vocabulary

if TYPE_CHECKING:
    from spanwise.preprocess._sklearn import RecipeTransformer as RecipeTransformer

# RecipeTransformer is omitted, so that `import *` works without the `sklearn` extra.
__all__ = [
    "METADATA_FILE",
    "ONNX_FILE",
    "BatchFunction",
    "ColumnRecord",
    "FittedRecipe",
    "Recipe",
    "Vocabulary",
    "auto_recipe",
    "fit",
    "infer_inputs",
    "is_saved_fit",
    "load",
    "load_vocabularies",
    "write_fit_files",
]


def __getattr__(name: str) -> Any:
    if name != "RecipeTransformer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_extra(f"{__name__}._sklearn", extra="sklearn", feature=name).RecipeTransformer
