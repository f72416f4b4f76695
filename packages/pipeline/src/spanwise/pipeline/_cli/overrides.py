"""Conversion of command-line arguments to overrides that Hydra's grammar accepts."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf, open_dict

PATH_OPTIONS = frozenset(
    {
        "baseline",
        "cache.path",
        "output",
        "runner.scratch",
        "source.join.path",
        "source.path",
        "source.schema",
        "stats.schema",
        "transform.schema",
        "validation.schema",
    }
)
_TEXT_OPTIONS = PATH_OPTIONS | {
    "dataset.name",
    "dataset.version",
    "label",
    "runner.address",
    "source.decimal",
    "source.encoding",
    "source.escape",
    "source.quote",
    "source.rows_key",
    "source.separator",
    "source.sheet",
    "split.column",
    "split.default",
    "stats.label_feature",
    "stats.weight_feature",
    "sweep.metric",
    "transform.fit_on",
    "transform.label",
    "validation.environment",
}
_TEXT_LIST_OPTIONS = frozenset(
    {
        "source.column_names",
        "source.columns",
        "source.exclude",
        "source.missing_values",
        "split.keys",
        "stats.feature_allowlist",
    }
)
# Mappings with user-defined keys, which Hydra accepts only after a `+`.
_OPEN_MAPPINGS = (
    "runner.options",
    "source.derive",
    "source.types",
    "split.fractions",
    "split.starts",
    "split.values",
    "transform.columns",
    "validation.constraints",
    "validation.severities",
)
_NESTED_OPTIONS = (*_OPEN_MAPPINGS, "source.join", "stats.slices")
_COLUMN_OPTION = re.compile(
    r"(source\.derive|source\.types|transform\.columns|validation\.constraints)\.(.+)", re.DOTALL
)
# Hydra's grammar has no way to quote a key, so invalid characters are escaped.
_INVALID_IN_KEY = re.compile(r"[^A-Za-z0-9_]")
_INVALID_IN_VALUE = re.compile(r"[^\x00-\x7f]|[!#&;<=>^~]")
_ESCAPED = re.compile(r"_spanwise_([0-9a-f]+)_")
_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[^=]+)=(?P<value>.*)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def convert_arguments(arguments: Sequence[str], *, sweep: bool) -> list[str]:
    """Quote the values of path and text options, and allow new keys in open mappings."""
    return [override for argument in arguments for override in _convert_argument(argument, sweep)]


def unescape_config(config: DictConfig) -> DictConfig:
    """Restore, in the composed `config`, the characters that `convert_arguments` escaped."""
    for option in _NESTED_OPTIONS:
        node = OmegaConf.select(config, option, throw_on_resolution_failure=False)
        if OmegaConf.is_config(node) and _ESCAPED.search(str(node)):
            restored = unescape(OmegaConf.to_container(node))
            with open_dict(config):
                OmegaConf.update(config, option, restored, merge=False)
    return config


def unescape(value: Any) -> Any:
    """Undo `_escape` in text, or in the lists and mappings that hold it."""
    if isinstance(value, dict):
        restored: dict[Any, Any] = {}
        for name, item in (map(unescape, pair) for pair in value.items()):
            # An override may add to a YAML file's settings for the same column.
            is_merged = isinstance(item, dict) and isinstance(restored.get(name), dict)
            restored[name] = restored[name] | item if is_merged else item
        return restored
    if isinstance(value, list):
        return list(map(unescape, value))
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    return value


def _escape(text: str, invalid: re.Pattern[str]) -> str:
    return invalid.sub(lambda match: f"_spanwise_{ord(match[0]):x}_", text)


def _escape_column_key(mapping: str, suffix: str, value: str) -> str:
    """`suffix` is a column name, which may hold dots, and for a constraint also a setting."""
    name, dot, setting = suffix.rpartition(".")
    if mapping != "validation.constraints" or not dot or value.startswith("{"):
        name, dot, setting = suffix, "", ""
    return f"{mapping}.{_escape(name, _INVALID_IN_KEY)}{dot}{setting}"


def quote_value(text: str) -> str:
    """Return `text` as one value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _convert_argument(argument: str, sweep: bool) -> list[str]:
    match = _OVERRIDE.fullmatch(argument)
    if match is None or argument.startswith("-"):
        return [argument]
    prefix, key, value = match["prefix"], match["key"], match["value"]
    if column := _COLUMN_OPTION.fullmatch(key):
        key = _escape_column_key(column[1], column[2], value)
    if key == "source.filter" or key.startswith("source.derive."):
        expressions = _split_outside_brackets(value) if sweep else [value]
        value = ",".join(_quote_if_needed(expression.strip()) for expression in expressions)
        return [f"{'++' if column else prefix}{key}={value}"]
    if key in ("source.derive", "source.join"):
        items = _split_outside_brackets(value) if sweep else [value]
        value = ",".join(_quote_collection(item, key == "source.join") for item in items)
    elif column or key in _NESTED_OPTIONS or key.startswith("split.values."):
        value = _escape(value, _INVALID_IN_VALUE)
    if key in _OPEN_MAPPINGS and not prefix:
        # Hydra merges a mapping into the default one; emptying it first replaces it.
        return [f"{key}=null", f"++{key}={value}"]
    if key.startswith(tuple(f"{mapping}." for mapping in _OPEN_MAPPINGS)):
        is_text = key.startswith(("runner.options.", "split.starts.")) and not value.isdigit()
        return [f"++{key}={_quote_values(value, sweep) if is_text else value}"]
    if key in _TEXT_LIST_OPTIONS or (key == "source.path" and _is_list(value)):
        value = _quote_lists(value, sweep)
    elif key in _TEXT_OPTIONS:
        value = _quote_values(value, sweep)
    return [f"{prefix}{key}={value}"]


def _split_outside_brackets(text: str) -> list[str]:
    """Split at the commas that are outside quotes and brackets."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"(?:[^"\\]|\\.)*"|.""", text, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return items


def _quote_collection(text: str, is_recursive: bool) -> str:
    """Quote the items of a list or mapping. Unless `is_recursive`, each item is one string."""

    def quote_item(item: str) -> str:
        return _quote_collection(item, True) if is_recursive else _quote_if_needed(item.strip())

    def quote_entry(entry: str) -> str:
        match = re.fullmatch(rf"\s*({_QUOTED}|[^:]*?)\s*:(.*)", entry, re.DOTALL)
        if match is None:
            return entry  # Hydra reports the syntax error.
        name = match[1][1:-1] if re.fullmatch(_QUOTED, match[1]) else match[1]
        return f"{_escape(name, _INVALID_IN_KEY)}:{quote_item(match[2])}"

    text = text.strip()
    items = [item for item in _split_outside_brackets(text[1:-1]) if item.strip()]
    if text.startswith("{") and text.endswith("}"):
        return f"{{{','.join(map(quote_entry, items))}}}"
    if _is_list(text):
        return f"[{','.join(map(quote_item, items))}]"
    return text if re.fullmatch(r"0|[1-9][0-9]*|true|false", text) else _quote_if_needed(text)


def _is_list(value: str) -> bool:
    return value.startswith("[") and value.endswith("]")


def _quote_values(value: str, sweep: bool) -> str:
    return ",".join(map(_quote_if_needed, _split_values(value) if sweep else [value]))


def _quote_lists(value: str, sweep: bool) -> str:
    if value == "null":
        return value
    lists = re.findall(r"\[(.*?)\](?=,\[|$)", value) if _is_list(value) else []
    lists = lists or (_split_values(value) if sweep else [value])
    return ",".join(
        f"[{','.join(_quote_if_needed(item.strip()) for item in _split_values(items) if items)}]"
        for items in lists
    )


def _split_values(value: str) -> list[str]:
    """Split at commas outside quotes. A single comma is a value, as in `source.separator=,`."""
    if value == ",":
        return [value]
    return re.findall(rf"(?:^|,)(\s*(?:{_QUOTED})\s*(?=,|$)|[^,]*)", value)


def _quote_if_needed(value: str) -> str:
    return value if value == "null" or re.fullmatch(_QUOTED, value) else quote_value(value)
