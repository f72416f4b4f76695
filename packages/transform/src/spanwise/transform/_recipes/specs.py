"""Conversion between the inputs of a recipe's program and the specs of their tensors."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from spanwise.preprocess import program as ir
from spanwise.transform._arrow.inference import get_arrow_type_name
from spanwise.transform._specs.feature import Feature, FeatureKind

_NEVER_MISSING = ir.Coalesce, ir.IsMissing, ir.OneHot, ir.Tokenize, ir.NGrams, ir.Concatenate


def is_plain_column(feature: Feature) -> bool:
    """Return whether `feature` is one column under its own name, which a recipe requires."""
    return not feature.partitions and feature.name == "/".join(feature.path)


def to_program_input(feature: Feature) -> ir.Input:
    """Return the input that reads the same values as `feature`."""
    alias = "binary" if feature.dtype == "string" else feature.dtype
    arrow_type = feature.value_type or pa.type_for_alias(alias)
    return ir.Input(feature.path, arrow_type, _get_row_shape(feature))


def _get_row_shape(feature: Feature) -> ir.Shape:
    return feature.shape if feature.kind in ("dense", "optional") else (None,) * feature.depth


def find_nullable_inputs(program: ir.Program) -> dict[str, frozenset[str]]:
    """Return, for each output, the scalar inputs whose missing values propagate to it."""
    names: dict[ir.Node, frozenset[str]] = {}
    for node in program.nodes:
        if node.shape or isinstance(node.primitive, _NEVER_MISSING):
            names[node] = frozenset()
        elif isinstance(node.primitive, ir.Read):
            names[node] = frozenset([node.primitive.input.name])
        else:
            names[node] = frozenset().union(*(names[operand] for operand in node.operands))
    return {output.name: names[output.node] for output in program.outputs}


def make_input_specs(program: ir.Program, declared: Mapping[str, Feature]) -> dict[str, Feature]:
    """Return `declared` with a spec for every input of `program`.

    A scalar is optional unless it is declared dense and an output would be missing without it.
    """
    specs = dict(declared)
    propagated = frozenset().union(*find_nullable_inputs(program).values())
    for name, raw_input in program.inputs.items():
        spec = declared.get(name)
        if spec is None or spec.arrow_type == "null" or _get_row_shape(spec) != raw_input.shape:
            spec = _to_feature(raw_input, is_decimal=bool(spec and spec.is_decimal))
        if not raw_input.shape and spec.default is None and name not in propagated:
            spec = replace(spec, kind="optional")
        specs[name] = spec
    return specs


def _to_feature(raw_input: ir.Input, is_decimal: bool) -> Feature:
    depth = raw_input.shape.count(None)
    shape = tuple(size for size in raw_input.shape if size is not None)
    kind: FeatureKind = "dense" if shape else "optional"
    if depth:
        kind = "list" if depth == 1 else "ragged"
    return Feature(
        raw_input.name,
        kind,
        raw_input.dtype,
        raw_input.path,
        shape,
        depth=max(depth, 1),
        arrow_type=get_arrow_type_name(raw_input.arrow_type),
        is_decimal=is_decimal,
    )
