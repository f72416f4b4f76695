"""The page's schema table, with one row per feature."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.core.formatting import format_count, format_list
from spanwise.report._feature_metrics import format_feature_value
from spanwise.report._tables import Table
from spanwise.report._text import (
    format_data_value,
    format_fraction,
    format_metric,
    printable,
    truncate,
)
from spanwise.stats import FeatureView, format_path

type _Bounds = schema_pb2.ValueCount | schema_pb2.IntDomain | schema_pb2.FloatDomain

_MAX_DOMAIN_VALUES = 12
_COLUMNS = ["Feature", "Type", "Present in", "Values per row", "Domain", "Other rules"]
_COLUMN_FIELDS = {"name", "type", "presence", "shape", "value_count", "value_counts"}


def build_schema_table(schema: schema_pb2.Schema, features: Sequence[FeatureView]) -> Table:
    """Return the table of `schema`. `features` give the types by which times are formatted."""
    time_formats = {f.path: partial(format_feature_value, f) for f in features if f.is_temporal}
    domains = {d.name: d for d in (*schema.string_domain, *schema.int_domain, *schema.float_domain)}
    rows = [
        [
            printable(format_path(path)),
            "time" if path in time_formats else schema_pb2.FeatureType.Name(feature.type).lower(),
            _format_presence(feature.presence),
            _format_lengths(feature),
            _format_domain(feature, domains, time_formats.get(path, format_metric)),
            _format_other_fields(feature, {*_COLUMN_FIELDS, feature.WhichOneof("domain_info")}),
        ]
        for path, feature in iter_features(schema)
    ]
    note = _format_other_fields(schema, {"feature", "string_domain", "int_domain", "float_domain"})
    return Table(columns=_COLUMNS, rows=rows, note=note)


def _format_presence(presence: schema_pb2.FeaturePresence) -> str:
    if presence.min_fraction >= 1:
        return "every row"
    if presence.min_fraction > 0:
        return f"at least {format_fraction(presence.min_fraction)}"
    if presence.min_count > 0:
        return f"at least {format_count(presence.min_count, 'row')}"
    return "any share"


def _format_lengths(feature: schema_pb2.Feature) -> str:
    if feature.HasField("shape"):
        return " by ".join(format_metric(dimension.size) for dimension in feature.shape.dim) or "1"
    levels = feature.value_counts.value_count or [feature.value_count]
    return ", each of ".join(_format_bounds(level) or "any" for level in levels)


def _format_bounds(bounds: _Bounds, format_value: Callable[[float], str] = format_metric) -> str:
    low = format_value(bounds.min) if bounds.HasField("min") else ""
    high = format_value(bounds.max) if bounds.HasField("max") else ""
    if low and high:
        return low if bounds.min == bounds.max else f"{low} to {high}"
    return f"at least {low}" if low else f"at most {high}" if high else ""


def _format_domain(
    feature: schema_pb2.Feature,
    shared_domains: Mapping[str, Message],
    format_value: Callable[[float], str],
) -> str:
    field = feature.WhichOneof("domain_info")
    if field in (None, "struct_domain"):
        return ""
    domain = shared_domains.get(feature.domain) if field == "domain" else getattr(feature, field)
    if domain is None:
        return f"{format_data_value(feature.domain)} (not defined)"
    if isinstance(domain, schema_pb2.StringDomain):
        return format_list(domain.value, _MAX_DOMAIN_VALUES, format_data_value)
    if isinstance(domain, schema_pb2.IntDomain | schema_pb2.FloatDomain):
        summary, excluded = _format_bounds(domain, format_value), {"name", "min", "max"}
    else:
        summary, excluded = field.removesuffix("_domain").replace("_", " "), {"name"}
    return "; ".join(filter(None, [summary, _format_other_fields(domain, excluded)]))


def _format_other_fields(message: Message, excluded: set[str]) -> str:
    """Describe the fields that are not `excluded`, so that every rule is displayed."""
    phrases = (
        phrase
        for field, value in message.ListFields()
        if field.name not in excluded and field.name != "annotation"
        for phrase in _describe_field(field, value)
    )
    return truncate("; ".join(phrases), 2000)


def _describe_field(field: FieldDescriptor, value: Any) -> Iterator[str]:
    """Yield a phrase for each leaf of `value`, such as "drift comparator threshold: 0.5"."""
    label, items = field.name.replace("_", " "), value if field.is_repeated else [value]
    if isinstance(value, schema_pb2.DistributionConstraints):
        mass = value.min_domain_mass
        yield f"at least {format_fraction(mass)} of values in the domain" if mass else "any value"
    elif isinstance(value, Mapping):
        yield f"{label}: {format_list(sorted(value), _MAX_DOMAIN_VALUES, format_data_value)}"
    elif field.message_type is not None:
        for item in items:
            phrases = [text for entry in item.ListFields() for text in _describe_field(*entry)]
            yield from (f"{label} {phrase}" for phrase in phrases) if phrases else [label]
    elif value is True:
        yield label
    else:
        texts = [_format_scalar(field, item) for item in items]
        yield f"{label}: {format_list(texts, _MAX_DOMAIN_VALUES)}"


def _format_scalar(field: FieldDescriptor, value: Any) -> str:
    if field.enum_type is not None:
        return str(field.enum_type.values_by_number[value].name).lower().replace("_", " ")
    return format_metric(value) if isinstance(value, float) else format_data_value(value)
