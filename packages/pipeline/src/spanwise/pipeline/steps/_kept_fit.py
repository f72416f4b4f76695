"""`transform.refit=never`, which applies the baseline's fit instead of a new one."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from spanwise import core
from spanwise.pipeline._run import Run
from spanwise.pipeline.steps._dataset import copy_baseline_transform


def load_baseline_fit(
    run: Run, description: str, import_transform: Callable[[str], ModuleType]
) -> tuple[Any, Any] | None:
    """Keep the baseline's fit, if it has one, and return its functions as `_fit_and_save` does.

    Raises:
        ConfigError: If the fit was made by a step with another `description`.
    """
    from spanwise import preprocess

    if not copy_baseline_transform(run, "transform.refit=always"):
        return None
    if (previous := run.history.pins.get("transform", description)) != description:
        raise core.ConfigError(
            f"transform.refit=never would keep a fit of {previous}, but the transform is now "
            f"{description}; run once with transform.refit=always"
        )
    directory = run.output.path("transform")
    run.facts["Fit"] = "kept from the baseline (transform.refit=never)"
    if not (directory / preprocess.METADATA_FILE).exists():
        model = import_transform("transform.refit=never with a TensorFlow fit").load(directory)
        run.fitted_values = model.values()
        return model.batch_function(), None
    fitted = preprocess.load(directory)
    run.fitted_values = fitted.values()
    run.fitted_columns = [record.to_json() for record in fitted.describe_columns()]
    function, training = fitted.batch_function(), fitted.batch_function(training=True)
    return function, None if training.fingerprint == function.fingerprint else training
