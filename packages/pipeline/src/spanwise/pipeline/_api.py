"""The pipelines as Python functions, configured by the same files as the command."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import resources
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from spanwise import core, split_builder
from spanwise.pipeline._cli.config import build_pipeline, make_saved_config
from spanwise.pipeline._cli.config_validation import (
    CONFIG_MODULE,
    CONFIG_NAME,
    describe_hydra_error,
)
from spanwise.pipeline._input.shaping import SHAPING_OPTIONS, shape_source
from spanwise.pipeline._run import ExitStatus, Run
from spanwise.pipeline._text import escape_interpolations, format_hint
from spanwise.report import Report
from spanwise.validation import Finding, Note

_LOGGER = logging.getLogger("spanwise")
_python_objects: ContextVar[Mapping[str, object]] = ContextVar("python_objects")


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of `prepare`, `profile` or `validate`. A notebook displays its report.

    Attributes:
        run: The final state of the pipeline, with its `statistics`, `rows` and `metrics`.
    """

    run: Run

    @property
    def accepted(self) -> bool:
        """False if the data failed validation, in which case the previous output was kept."""
        return self.run.exit_status == ExitStatus.SUCCESS

    @property
    def verdict(self) -> str | None:
        """One of "passed", "warnings", "failed" and "no baseline"; None for `profile`."""
        return self.run.validation.verdict if self.run.validation else None

    @property
    def findings(self) -> list[Finding]:
        """The findings of validation, most important first."""
        return list(self.run.validation.findings) if self.run.validation else []

    @property
    def notes(self) -> list[Note]:
        """The notes of the audit, which do not affect the verdict."""
        return self.run.notes

    @property
    def version(self) -> str | None:
        """The id of the published content, as in `run.json`; None if the data was not accepted."""
        return self.run.version if self.accepted else None

    @property
    def report(self) -> Report:
        """The report that was saved as `report.html`."""
        assert self.run.report is not None
        return self.run.report

    def load(self, split: str = "all", *, transformed: bool = False) -> core.SettledSource:
        """Return `split` of this run's version of `dataset/`, or of `transformed/`.

        Raises:
            DataError: If the data failed validation, or the pipeline wrote no such dataset.
        """
        directory = self.run.output.directory / ("transformed" if transformed else "dataset")
        if not self.accepted:
            raise core.DataError(
                f"the data failed validation and was not published: {self.findings[0].message} "
                f"split_builder.load({str(directory)!r}) opens the last accepted dataset, if any."
            )
        return split_builder.load(directory, split, version=self.version)

    def __repr__(self) -> str:
        return (
            f"Result(verdict={self.verdict!r}, findings={len(self.findings)}, "
            f"rows={self.run.rows}, output={str(self.run.output.directory)!r})"
        )

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def prepare(data: Any, /, **options: Any) -> Result:
    """Profile, validate, split and write `data`, as the `spanwise` command does.

    Args:
        data: A path, pattern, URL or list of them; or a data frame, Arrow table or source.
        **options: The command's options. A string chooses from a group (`transform="auto"`), a
            mapping sets its options (`split={"keys": ["id"]}`), and a nested mapping does both
            (`split={"time": {"column": "day"}}`). Functions and other objects are passed through.

    Returns:
        The result. Data that fails validation raises nothing: check `Result.accepted`.

    Raises:
        ConfigError: If an option is unknown or invalid.
        DataError: If `data` cannot be read.
    """
    return _run_pipeline("prepare", data, options)


def profile(data: Any, /, **options: Any) -> Result:
    """Write the statistics, schema and report of `data`. See `prepare` for the arguments."""
    return _run_pipeline("profile", data, options)


def validate(data: Any, /, **options: Any) -> Result:
    """Validate `data` against `baseline` or a schema. See `prepare` for the arguments."""
    return _run_pipeline("validate", data, options)


def get_python_object(option: str) -> object:
    """The `_target_` that stands in a config for the Python object passed as `option`."""
    objects = _python_objects.get({})
    if option not in objects:
        raise core.ConfigError(f"{option} was a Python object, which a saved config does not hold")
    return objects[option]


def _run_pipeline(name: str, data: Any, options: dict[str, Any]) -> Result:
    choices, values = _separate_choices(options)
    if "pipeline" in options:
        raise core.ConfigError(f"pipeline is not an option of {name}()")
    config = _compose_config([f"pipeline={name}", *choices])
    if _is_path(data):
        values["source"] = {"path": data, **values.get("source", {})}
    else:
        values["source"] = _open_table(data, values.get("source", {}))
    objects: dict[str, object] = {}
    for key, value in values.items():
        if key not in config:
            raise core.ConfigError(f"there is no option {key}.{format_hint(key, config.keys())}")
        node = _to_config_value(value, key, objects)
        if isinstance(value, Mapping) and config[key] is None and "_target_" not in value:
            raise core.ConfigError(f"{key} has no default; choose one first: {{choice: options}}")
        if isinstance(value, Mapping) and isinstance(config[key], DictConfig):
            # A mapping, such as `fractions`, replaces the default one.
            node = cast(dict[str, Any], OmegaConf.to_container(config[key])) | node
        config[key] = node
    token = _python_objects.set(objects)
    try:
        pipeline = build_pipeline(config)
    finally:
        _python_objects.reset(token)
    with core.watch_progress(_LoggingListener()):
        return Result(pipeline.run(make_saved_config(config)))


def _separate_choices(options: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the overrides that choose from config groups, and the remaining values."""
    choices, values = [], {}
    for key, value in options.items():
        group = resources.files(CONFIG_MODULE) / key
        if not group.is_dir():
            values[key] = value
        elif isinstance(value, str | None):
            choices.append(f"{key}={value or ('null' if key == 'experiment' else 'none')}")
        else:
            values[key] = value
            if isinstance(value, Mapping) and len(value) == 1:
                ((choice, nested),) = value.items()
                if isinstance(nested, Mapping) and (group / f"{choice}.yaml").is_file():
                    choices.append(f"{key}={choice}")
                    values[key] = nested
    return choices, values


def _compose_config(overrides: list[str]) -> DictConfig:
    with _suspend_global_hydra():
        try:
            with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
                config = hydra.compose(CONFIG_NAME, overrides)
        except HydraException as error:
            raise core.ConfigError(describe_hydra_error(error, overrides)) from error
    OmegaConf.set_struct(config, False)
    return config


@contextlib.contextmanager
def _suspend_global_hydra() -> Iterator[None]:
    """Allow a call from inside the user's own Hydra application."""
    application = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = application


def _is_path(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike | core.Location) for path in paths)


def _open_table(data: Any, options: Mapping[str, Any]) -> core.Source:
    for name in options.keys() - set(SHAPING_OPTIONS):
        raise core.ConfigError(f"source.{name} applies to files, not to a {type(data).__name__}")
    return shape_source(core.as_source(data), **options)


def _to_config_value(value: Any, key: str, objects: dict[str, object]) -> Any:
    """Return `value` as config data. Anything else is added to `objects`, under its `key`."""
    if isinstance(value, os.PathLike | core.Location):
        value = str(value)
    if isinstance(value, str | int | float | None):
        return escape_interpolations(value, 1)
    if isinstance(value, Mapping):
        return {k: _to_config_value(item, f"{key}.{k}", objects) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_config_value(item, f"{key}.{i}", objects) for i, item in enumerate(value)]
    objects[key] = value
    return {"_target_": "spanwise.pipeline.get_python_object", "option": key}


class _LoggingListener:
    def report_progress(self, label: str, done: int, total: int) -> None:
        _LOGGER.debug("%s: %d of %d", label, done, total)

    def report_notice(self, message: str) -> None:
        _LOGGER.warning("%s", message)
