"""Renders the page of the Python API from the docstrings, which griffe reads without importing."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import griffe

INTRODUCTION = """\
# Python API

<!-- Generated from the docstrings by tools/docs. tools/reference/api.toml selects the entries. -->

This page summarizes the main functions and classes, and lists the other public names.
`help(name)` in Python prints the full docstring of each, with its arguments and errors.

A `data` argument takes a source, an Arrow table or stream, a pandas or Polars frame, or a dict of
columns. A `runner` is a `core.LocalRunner` or [a cluster](../cluster.md), and a `cache` is an
`AnalyzerCache`.
"""
SELECTION_PATH = Path(__file__).with_name("api.toml")
ARGUMENT_SECTIONS = (griffe.DocstringSectionParameters, griffe.DocstringSectionAttributes)
VARIADIC_PREFIXES = {
    griffe.ParameterKind.var_positional: "*",
    griffe.ParameterKind.var_keyword: "**",
}

type Member = griffe.Object | griffe.Alias


def render_page(source_directories: Sequence[Path]) -> str:
    """Return the Markdown page for the `spanwise` namespace in `source_directories`."""
    package = griffe.load(
        "spanwise",
        search_paths=source_directories,
        try_relative_path=False,
        allow_inspection=False,
        docstring_parser="google",
        docstring_options={"warnings": False},
    )
    sections = [INTRODUCTION]
    for module_name, selection in tomllib.loads(SELECTION_PATH.read_text()).items():
        sections.append("\n".join(render_module(package[module_name], **selection)) + "\n")
    return "\n".join(sections)


def render_module(
    module: Member, entries: Sequence[str] = (), detailed: Sequence[str] = ()
) -> Iterator[str]:
    """Yield the lines for `module`.

    Args:
        module: A public module.
        entries: The names that get a signature and a summary. `Class.member` is a nested entry.
        detailed: Those of `entries` that also get a description of each argument or attribute.
    """
    if entries:
        readme = f"../../packages/{module.name.replace('_', '-')}/README.md"
        yield f"## {module.path}\n\n{get_summary(module)} See [its README]({readme}).\n"
    for name in entries:
        member, indent = module[name], "  " * name.count(".")
        yield f"{indent}- `{format_signature(member)}`: {get_summary(member)}"
        for section in member.docstring.parsed if name in detailed else ():
            if isinstance(section, ARGUMENT_SECTIONS):
                for item in section.value:
                    yield f"{indent}  - `{item.name}`: {' '.join(item.description.split())}"
    other_names = ", ".join(name for name in list_public_names(module) if name not in entries)
    if not entries:
        yield f"**{module.path}**: `{other_names}`"
    elif other_names:
        yield f"\nAlso: `{other_names}`"


def list_public_names(module: Member) -> list[str]:
    if module.exports is not None:
        return [str(name) for name in module.exports]
    return [
        name
        for name, member in module.members.items()
        if not member.is_alias and member.is_public and not member.is_attribute
    ]


def get_summary(member: Member) -> str:
    """Return the first paragraph of the docstring of `member`, which must have one."""
    if member.docstring is None:
        raise ValueError(f"{member.path} is selected in {SELECTION_PATH.name} but has no docstring")
    return " ".join(member.docstring.value.split("\n\n")[0].split())


def format_signature(member: Member) -> str:
    """Return the name and parameters of `member`, without annotations."""
    parameters: list[str] = []
    for parameter in () if member.is_attribute else member.parameters:
        has_star = any(text.startswith("*") for text in parameters)
        if parameter.kind is griffe.ParameterKind.keyword_only and not has_star:
            parameters.append("*")
        if parameter.kind in VARIADIC_PREFIXES:
            parameters.append(VARIADIC_PREFIXES[parameter.kind] + parameter.name)
        elif parameter.name not in ("self", "cls"):
            default = "" if parameter.default is None else f"={parameter.default}"
            parameters.append(parameter.name + default)
    if parameters or member.is_function:
        return f"{member.name}({', '.join(parameters)})"
    return member.name
