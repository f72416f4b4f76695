"""Runs every schema check that needs the statistics of only one dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tensorflow_metadata.proto.v0.schema_pb2 import Feature, Schema

from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.core.formatting import format_count
from spanwise.stats import format_path
from spanwise.validation._checks import structure
from spanwise.validation._checks.composite_features import check_composite_features
from spanwise.validation._checks.semantic_domains import check_semantic_domain
from spanwise.validation._checks.values import check_values
from spanwise.validation._finding import Finding
from spanwise.validation._schema import accessors, consistency, row_rules, tags
from spanwise.validation._schema.row_rules import RowRule, derive_feature_rules
from spanwise.validation._statistics.dataset_view import DatasetView

_STRUCTURE_CHECKS = (
    structure.check_presence,
    structure.check_type,
    structure.check_lengths,
    structure.check_shape,
    structure.check_uniqueness,
    structure.check_distinct_count,
)


def check_conformance(
    dataset: DatasetView, schema: Schema, environment: str | None = None
) -> Iterator[Finding]:
    active_features = accessors.get_active_features(schema, environment)
    shared_domains = accessors.get_shared_domains(schema)
    yield from _check_row_count(dataset, schema)
    yield from _check_new_columns(dataset, schema, active_features, environment)
    findings = list(check_composite_features(schema, dataset))
    yield from _attach_predicates(findings, row_rules.derive_composite_rules(schema))
    for path, feature in active_features.items():
        domain = accessors.resolve_domain(feature, shared_domains)
        yield from consistency.check_consistency(path, feature, domain)
        if path in dataset.features:
            domain = domain if consistency.is_domain_compatible(feature, domain) else None
            context = structure.FeatureContext(feature, domain, dataset.features[path], dataset)
            findings = [finding for check in _STRUCTURE_CHECKS for finding in check(context)]
            yield from _attach_predicates(findings, derive_feature_rules(path, feature, domain))
            yield from check_values(context)
            yield from check_semantic_domain(context)
        elif accessors.is_required(feature):
            yield Finding(
                feature=format_path(path),
                kind="SCHEMA_MISSING_COLUMN",
                constraint="presence",
                limit="required",
                observed="absent",
                rows_affected=dataset.row_count,
                share=1.0,
                message="The column is required, but the data does not have it.",
            )


def _attach_predicates(findings: list[Finding], rules: Iterable[RowRule]) -> Iterator[Finding]:
    """Give each finding the predicate of the rule with the same feature and kind, if any."""
    by_key = {(rule.feature, rule.kind): rule.predicate for rule in rules} if findings else {}
    for finding in findings:
        yield replace(finding, row_predicate=by_key.get((finding.feature, finding.kind)))


def _check_row_count(dataset: DatasetView, schema: Schema) -> Iterator[Finding]:
    row_count = dataset.proto.weighted_num_examples if dataset.is_weighted else dataset.row_count
    for bound in accessors.get_bounds(schema.dataset_constraints, "_examples_count"):
        if bound.get_excess(row_count) > 0:
            yield Finding(
                kind=f"DATASET_{bound.side}_NUM_EXAMPLES",
                constraint=f"dataset_constraints.{bound.field}",
                limit=bound.limit,
                observed=row_count,
                rows_affected=dataset.row_count,
                message=f"The data has {format_count(row_count, 'row')}; "
                f"{bound.qualifier} {bound.limit:,} expected.",
            )


def _check_new_columns(
    dataset: DatasetView, schema: Schema, active: dict[Path, Feature], environment: str | None
) -> Iterator[Finding]:
    declared, is_inferred = dict(iter_features(schema)), tags.get_tag(schema, "inferred")
    for path, view in dataset.features.items():
        parent = active.get(path[:-1])
        if path in active or (len(path) > 1 and (parent is None or tags.is_type_unknown(parent))):
            continue
        present, total = dataset.get_presence(path)
        if path in declared and (is_inactive(declared[path]) or not present):
            continue
        fraction = present / total if total else 0.0
        # A rare column may have been absent from the data that the schema was inferred from.
        is_rare = is_inferred and path not in declared and fraction <= tags.RARE_FRACTION
        scope = f"environment {environment}" if path in declared else "the schema"
        yield Finding(
            feature=view.name,
            kind="SCHEMA_NEW_COLUMN",
            severity="warning" if is_rare else "error",
            constraint="feature",
            limit="absent",
            observed="present",
            rows_affected=view.common.num_non_missing,
            share=fraction,
            message=f"The column is in the data, but not in {scope}.",
        )
