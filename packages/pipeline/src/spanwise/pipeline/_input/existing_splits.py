"""Detection of files that are already split, which another rule would pool."""

from collections.abc import Collection

from spanwise import core, split_builder
from spanwise.core.formatting import format_list
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._text import redact_urls


def check_not_pooled(
    files: Input, rule: split_builder.SplitRule, published_spans: Collection[str]
) -> None:
    """Raise `ConfigError` if `rule` would move the rows of held-out files into training.

    This is only reported if `published_spans` had been pooled by `rule` already, or if the files
    are a TFDS directory, from which `source.split` selects.
    """
    if files.pool_splits or files.split != "all" or isinstance(rule, split_builder.SourceSplit):
        return
    paths = [redact_urls(str(file)) for file in files.files]
    examples = dict(zip(core.find_split_names(paths), paths, strict=True))
    examples.pop(None, None)
    if "train" not in examples or len(examples) < 2:
        return
    if any(f"/{column}=" in examples["train"] for column in rule.required_columns):
        return
    message = (
        f"the files are already split ({format_list(list(examples.values()), 3)}), and this rule "
        "pools them; set split=source to keep their splits, or source.pool_splits=true to pool them"
    )
    published_names = set(core.find_split_names(list(published_spans))) - {None}
    is_published = len(published_names) > 1 or (files.has_named_spans and published_spans)
    if not is_published and files.detect_format() != "dataset":
        raise core.ConfigError(message)
    core.report_notice(f"{message[0].upper()}{message[1:]}.")
