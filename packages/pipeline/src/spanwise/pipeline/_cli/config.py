"""Conversion of a composed config to a `Pipeline`, and to the form that the output stores."""

import re
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from spanwise.core import ConfigError, MissingExtraError, SpanwiseError, resolve_location
from spanwise.pipeline._cli.config_validation import check_options, check_top_level
from spanwise.pipeline._cli.overrides import PATH_OPTIONS
from spanwise.pipeline._pipeline import Pipeline
from spanwise.pipeline._text import escape_interpolations, redact_urls

_SECRET = re.compile(r"secret|password|token|access_key|connection_string", re.IGNORECASE)


def build_pipeline(config: DictConfig) -> Pipeline:
    """Validate `config` and build its pipeline, or raise `ConfigError`. No data is read."""
    try:
        OmegaConf.to_container(config.pipeline, resolve=True, throw_on_missing=True)
        resolved = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except MissingMandatoryValue as error:
        key = error.full_key
        raise ConfigError(f"{key} is required: add {key}=... (--help shows examples)") from error
    except OmegaConfBaseException as error:
        hint = r"; write \${ for a literal ${" if isinstance(error, InterpolationKeyError) else ""
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}{hint}") from error
    check_top_level(cast(dict[str, Any], OmegaConf.to_container(config)))
    _reject_credentials((resolved.get("runner") or {}).get("options") or ())
    try:
        for key, group in resolved.items():
            if not _is_incomplete(group):
                check_options(group, key)
        return _instantiate(resolved["pipeline"])
    except ConfigError as error:
        raise ConfigError(_replace_key_by_group(str(error), config)) from error


def _instantiate(resolved_pipeline: dict[str, Any]) -> Pipeline:
    # `instantiate` resolves the config in place, and again when it reads each value.
    pipeline = OmegaConf.create({"pipeline": escape_interpolations(resolved_pipeline, 2)}).pipeline
    try:
        return cast(Pipeline, instantiate(pipeline, _convert_="all"))
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, MissingExtraError):
            raise cause from None
        key_match = re.search(r"full_key: (\S+)", str(error))
        reason = str(cause) if isinstance(cause, SpanwiseError) else repr(cause or error)
        key = re.sub(r"steps(?=\d)", "steps.", key_match[1]) if key_match else "pipeline"
        raise ConfigError(f"{key}: {reason}") from error


def _replace_key_by_group(message: str, config: DictConfig) -> str:
    """Replace a leading `pipeline.steps[2].options` by the group that it refers to, `stats`."""
    node: Any = OmegaConf.to_container(config)
    for step in re.finditer(r"\[?(\w+)\]?", message.partition(" ")[0]):
        if isinstance(node, list):
            node = dict(enumerate(node)).get(int(step[1]))
        elif isinstance(node, dict):
            node = node.get(step[1])
        if isinstance(node, str) and (reference := re.fullmatch(r"\$\{([\w.]+)\}", node)):
            return reference[1] + message[step.end() :]
    return message


def make_saved_config(config: DictConfig) -> dict[str, Any]:
    """Return `config` with its values resolved and its paths absolute.

    Values from the environment and the queries of URLs may be secret, and are not included.
    """
    return cast(dict[str, Any], _make_saved_node(config, ""))


def _make_saved_node(node: Any, prefix: str) -> Any:
    unresolved = cast(Any, OmegaConf.to_container(node))
    saved = {}
    for name, raw in unresolved.items() if isinstance(unresolved, dict) else enumerate(unresolved):
        key = f"{prefix}{name}" if isinstance(unresolved, dict) else prefix.rstrip(".")
        # A simple reference stays, so that overriding its target still works on the saved config.
        if isinstance(raw, str) and re.search(r"^\?\?\?$|\$\{oc\.env:|^\$\{[\w.]+\}$", raw):
            saved[name] = raw
        elif OmegaConf.is_config(value := node[name]):
            saved[name] = _make_saved_node(value, f"{key}.")
        elif isinstance(value, str):
            is_path = key in PATH_OPTIONS and (key != "baseline" or value not in ("auto", "none"))
            text = (
                str(resolve_location(value))
                if is_path and "://" not in value
                else redact_urls(value)
            )
            saved[name] = escape_interpolations(text, 1)
        else:
            saved[name] = value
    return saved if isinstance(unresolved, dict) else list(saved.values())


def _is_incomplete(group: Any) -> bool:
    """Whether a group still lacks a required value, which means that this pipeline ignores it."""
    return isinstance(group, dict) and "???" in group.values()


def _reject_credentials(beam_options: Any) -> None:
    for option in beam_options:
        name = str(option).partition("=")[0]
        if _SECRET.search(name):
            raise ConfigError(
                f"runner.options: {name} is a credential; set it in the environment instead"
            )
