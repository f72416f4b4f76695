"""Creation of the generators that the options enable."""

from collections.abc import Iterator

from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.stats import generators
from spanwise.stats._features.paths import decode_keys
from spanwise.stats._options import Generator, StatsOptions


def create_generators(
    options: StatsOptions, columns: tuple[str, ...] | None
) -> Iterator[Generator]:
    """Yield the generators for `columns`. A schema enables those that its constraints need."""
    features = [f for f in iter_features(options.schema) if columns is None or f[0][0] in columns]
    images = [p for p, f in features if f.image_domain.HasField("minimum_supported_image_fraction")]
    if options.enable_semantic_domain_stats:
        yield generators.ImageDomains(features=columns, declared=images)
        yield generators.TextDomains(features=columns)
        yield generators.TimeDomains(features=columns)
    elif images:
        yield generators.ImageDomains(features=images, declared=images)

    if options.schema is not None:
        for generator_class in (generators.SparseFeatures, generators.WeightedFeatures):
            if (generator := generator_class.of(options.schema, columns)).parts:
                yield generator
    for path, feature in features:
        domain = feature.natural_language_domain
        has_domain = feature.HasField("natural_language_domain")
        if domain.ByteSize() or (has_domain and options.enable_semantic_domain_stats):
            yield generators.TokenStatistics.of(path, domain, options.vocab_paths or {})

    categorical = decode_keys(sorted(options.categorical_keys))
    label, weight = options.label_feature, options.weight_feature
    if label and options.enable_lift:
        yield generators.Lift(label=label, features=columns, categorical=categorical, weight=weight)
    if label and options.enable_mutual_information:
        yield generators.MutualInformation(label=label, features=columns, categorical=categorical)
    if options.enable_correlations:
        yield generators.Correlations(features=columns, categorical=categorical)
