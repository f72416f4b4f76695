"""Renders the page of the command's options from the files of conf/ and their comments.

The comment at the top of a file describes that choice of its group. The comment at the end of a
line describes the option on that line; a key without one is not an option.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

INTRODUCTION = """\
# Options

<!-- Generated from conf/ by tools/docs. Edit the comments there. -->

`group=choice` selects a file in [`conf/`](../../conf), and `group.option=value` sets one of its
options. `spanwise --cfg job` prints the resulting config. [The command](command.md) explains the
syntax. An empty default is null.
"""
TABLE_HEADER = "| Option | Default | Description |\n|---|---|---|"


@dataclass(frozen=True)
class Option:
    name: str
    default: str
    description: str


def render_page(config_directory: Path) -> str:
    """Return the Markdown page for the config groups in `config_directory`."""
    root_path = config_directory / "spanwise.yaml"
    rows = [format_row(option) for option in read_options(root_path, prefix="")]
    sections = [INTRODUCTION, "\n".join(["## General\n", TABLE_HEADER, *rows, ""])]
    for entry in yaml.safe_load(root_path.read_text())["defaults"]:
        if isinstance(entry, dict):
            ((group, default_choice),) = entry.items()
            if not group.startswith("override "):
                sections.append(render_group(config_directory / group, default_choice))
    return "\n".join(sections)


def render_group(directory: Path, default_choice: str | None) -> str:
    """Return the section that lists the choices in `directory` and their options."""
    group = directory.name
    paths = sorted(directory.glob("*.yaml"), key=lambda path: (path.stem != default_choice, path))
    lines = [f"## {group}\n"]
    choices_by_option: dict[Option, list[str]] = defaultdict(list)
    for path in paths:
        text = path.read_text()
        marker = " (default)" if path.stem == default_choice else ""
        lines.append(f"- `{group}={path.stem}`{marker}: {read_header(text)}")
        # A file with a defaults list only overrides the options of another choice.
        if "defaults" not in yaml.safe_load(text):
            prefix = "" if text.startswith("# @package _global_") else f"{group}."
            for option in read_options(path, prefix):
                choices_by_option[option].append(path.stem)
    configurable_choices = set(itertools.chain(*choices_by_option.values()))
    if choices_by_option:
        lines.append(f"\n{TABLE_HEADER}")
    for option, choices in choices_by_option.items():
        is_shared = set(choices) == configurable_choices
        lines.append(format_row(option, "" if is_shared else f" ({', '.join(choices)})"))
    return "\n".join([*lines, ""])


def read_header(text: str) -> str:
    """Return the comment at the top of `text` as one line, without Hydra's directive."""
    comments = itertools.takewhile(lambda line: line.startswith("#"), text.splitlines())
    return " ".join(line[2:] for line in comments if not line.startswith("# @package"))


def read_options(path: Path, prefix: str) -> Iterator[Option]:
    """Yield an option for each key in `path` that has a comment at the end of its line."""
    text = path.read_text()
    lines = text.splitlines()

    def visit_mapping(node: yaml.Node, key_prefix: str) -> Iterator[Option]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            name = key_prefix + key.value
            children = list(visit_mapping(value, f"{name}."))
            if comment := lines[key.start_mark.line].partition(" # ")[2]:
                yield Option(name, "" if children else format_default(value), comment)
            yield from children

    return visit_mapping(yaml.compose(text), prefix)


def format_default(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return {"null": "", "???": "required"}.get(node.value, f"`{node.value}`")
    value = yaml.safe_load(yaml.serialize(node))
    return f"`{yaml.safe_dump(value, default_flow_style=True, sort_keys=False).strip()}`"


def format_row(option: Option, choices_suffix: str = "") -> str:
    description = option.description.replace("|", r"\|")
    return f"| `{option.name}`{choices_suffix} | {option.default} | {description} |"
