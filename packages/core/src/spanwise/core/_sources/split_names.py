"""The split that a file's path names, as in `train-00000.parquet` or `test/cat/1.png`."""

import os
import re
from collections.abc import Sequence

SPLIT_NAMES = ("train", "validation", "valid", "val", "dev", "eval", "test")
_SPLIT_NAME = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?:ing)?(?![a-z])")


def parse_split_name(name: str) -> str | None:
    """Return the one of `SPLIT_NAMES` that all of `name` spells, such as `Training`."""
    return match[1] if (match := _SPLIT_NAME.fullmatch(name.lower())) else None


def find_split_names(paths: Sequence[str]) -> list[str | None]:
    """Return the first of `SPLIT_NAMES` in each path, after the words that all paths start with.

    If no path has one there, the last one in the files' common directory and prefix applies.
    """
    paths = [path.lower() for path in paths]
    prefix = re.sub("[a-z]*$", "", os.path.commonprefix(paths))  # noqa: RUF071
    names = [m[1] if (m := _SPLIT_NAME.search(path, len(prefix))) else None for path in paths]
    common_names = _SPLIT_NAME.findall("/".join(prefix.split("/")[-2:]))
    return names if any(names) or not common_names else common_names[-1:] * len(paths)
