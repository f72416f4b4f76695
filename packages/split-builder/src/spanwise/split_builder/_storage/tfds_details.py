"""The optional metadata that only TFDS reads: supervised keys, credits and `metadata.json`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from spanwise.core import ConfigError
from spanwise.split_builder._features.tfds_json import Json


def describe_supervised_keys(keys: Any) -> Json:
    """Return the `SupervisedKeys` message for `keys`, or raise `ConfigError`."""
    if isinstance(keys, str) or not isinstance(keys, Sequence) or len(keys) not in (2, 3):
        raise ConfigError(
            f"supervised_keys must be (input, target) or (input, target, weight), not {keys!r}"
        )
    return _describe_nest(keys)


def serialize_user_metadata(metadata: Any) -> bytes:
    """Return the content of `metadata.json`, or raise `ConfigError`."""
    if not isinstance(metadata, dict):
        raise ConfigError(f"metadata must be a dict, not a {type(metadata).__name__}")
    try:
        return json.dumps(metadata).encode()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"metadata must be serializable as JSON: {error}") from error


def _describe_nest(keys: Any) -> Json:
    if isinstance(keys, str):
        return {"featureKey": keys}
    if isinstance(keys, Mapping):
        return {"dict": {"dict": {name: _describe_nest(item) for name, item in keys.items()}}}
    if isinstance(keys, Sequence):
        return {"tuple": {"items": list(map(_describe_nest, keys))}}
    raise ConfigError(f"supervised_keys must contain names, tuples and dicts, not {keys!r}")
