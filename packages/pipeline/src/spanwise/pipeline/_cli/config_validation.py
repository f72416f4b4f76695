"""Validation of a config before any data is read, with suggestions for misspelt names."""

import contextlib
import importlib
import inspect
import pkgutil
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf

from spanwise.core import ConfigError, MissingExtraError
from spanwise.core.options import find_closest
from spanwise.pipeline._text import format_hint

CONFIG_MODULE, CONFIG_NAME = "spanwise.pipeline.conf", "spanwise"

_TOP_LEVEL_KEYS = (
    *("audit", "deduplicate", "sample_rows"),
    *("baseline", "cache", "dataset", "float64", "label", "output", "pipeline", "runner"),
    *("score", "source", "split", "stats", "sweep", "transform", "validation"),
    "keep_versions",
)
_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


def check_top_level(config: dict[str, Any]) -> None:
    """Reject misplaced or misspelt top-level keys. Other user-defined keys are allowed."""
    if "experiment" in config:
        raise ConfigError(
            "the experiment's file would be ignored: its first line must be `# @package _global_`, "
            "with no byte-order mark before it"
        )
    for key in config.keys() - set(_TOP_LEVEL_KEYS):
        closest = find_closest(str(key).lower(), _TOP_LEVEL_KEYS, cutoff=0.8)
        if closest and f"${{{key}" not in str(config):
            raise ConfigError(f"there is no option {key}. Did you mean {closest}?")


def check_options(node: Any, key: str) -> None:
    """Check each option under `node` against the signature of the `_target_` that takes it."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            check_options(item, f"{key}.{index}")
    if not isinstance(node, dict):
        return
    options = {name: value for name, value in node.items() if not str(name).startswith("_")}
    if "_target_" in node:
        _check_call(node["_target_"], options, key)
    for name, value in options.items():
        check_options(value, f"{key}.{name}")


def _check_call(target_name: str, options: dict[str, Any], key: str) -> None:
    try:
        target = _import_target(target_name)
    except MissingExtraError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{key}._target_: cannot import {target_name}: {error}") from error
    try:
        parameters = inspect.signature(target, eval_str=True).parameters
    except NameError, TypeError, ValueError:
        return  # Nothing to check against; the target checks its own arguments.
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, value in options.items():
        if name in parameters:
            _check_value(f"{key}.{name}", value, parameters[name].annotation)
        elif not takes_any:
            known = [f"{key}.{parameter}" for parameter in parameters]
            raise ConfigError(
                f"there is no option {key}.{name}.{format_hint(f'{key}.{name}', known)}"
            )


def _import_target(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        # A module that fails to import raises this too, so import it to get the real error.
        importlib.import_module(name.rpartition(".")[0])
        raise


def _get_union_members(annotation: Any) -> list[Any]:
    """Return the alternatives of `annotation`, expanding unions and aliases."""
    if isinstance(annotation, typing.TypeAliasType):
        return _get_union_members(annotation.__value__)
    if isinstance(annotation, types.UnionType):
        return [
            member
            for argument in typing.get_args(annotation)
            for member in _get_union_members(argument)
        ]
    return [annotation]


def _check_value(key: str, value: Any, annotation: Any) -> None:
    value_types: list[type] = []
    choices: list[Any] = []
    for member in _get_union_members(annotation):
        if typing.get_origin(member) is typing.Literal:
            choices += typing.get_args(member)
        elif member is types.NoneType:
            choices.append(None)
        elif member in _TYPE_NAMES:
            value_types.append(member)
        else:
            return
    if (
        value in choices
        or type(value) in value_types
        or (type(value) is int and float in value_types)
    ):
        return
    names = ["null" if choice is None else str(choice) for choice in choices]
    expected = ", ".join([*(_TYPE_NAMES[value_type] for value_type in value_types), *names])
    expected = " or ".join(expected.rsplit(", ", 1))
    raise ConfigError(f"{key} must be {expected}, not {value!r}.{format_hint(value, names)}")


def describe_hydra_error(error: Exception, overrides: list[str]) -> str:
    """Return a short message for an error that Hydra raised on `overrides`."""
    message = str(error).strip()
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the argument {error.override}: arguments are key=value, and a value "
            "with spaces or symbols goes in quotes, as in \"key='a b'\""
        )
    if isinstance(error, MissingConfigException) and error.options:
        group, _, invalid = str(error.missing_cfg_file).rpartition("/")
        hint = format_hint(invalid, error.options)
        return f"{group} must be one of {', '.join(error.options)}, not {invalid!r}.{hint}"
    if match := re.search(r"Ambiguous value for argument '(.*)'", message):
        return f"{match[1]} lists several values: add -m to sweep over them, or quote the value"
    if match := re.search(r"Could not override '([^']*)'", message):
        invalid = match[1].partition("@")[0]
        known = list(_iter_keys(_compose_valid_groups(overrides)))
        same_name = [key for key in known if key.rpartition(".")[2] == invalid.rpartition(".")[2]]
        hint = format_hint(invalid, same_name) or format_hint(invalid, known)
        hint = hint or (f" Did you mean {same_name[0]}?" if same_name else "")
        return f"there is no option {invalid}.{hint} (--cfg job lists them all.)"
    return message.partition("\n\nConfig search path")[0]


def _iter_keys(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        if not str(name).startswith("_"):
            yield f"{prefix}{name}"
            if isinstance(value, dict):
                yield from _iter_keys(value, f"{prefix}{name}.")


def _compose_valid_groups(overrides: list[str]) -> dict[Any, Any]:
    """Return the config for the valid group choices in `overrides`, with `experiment`."""
    valid_overrides: list[str] = []
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        config = hydra.compose(CONFIG_NAME)
        for override in filter(re.compile(r"\w+=\w+").fullmatch, overrides):
            with contextlib.suppress(HydraException):
                config = hydra.compose(CONFIG_NAME, [*valid_overrides, override])
                valid_overrides.append(override)
    return {"experiment": None, **typing.cast(dict[Any, Any], OmegaConf.to_container(config))}
