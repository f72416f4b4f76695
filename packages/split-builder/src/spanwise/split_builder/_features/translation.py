"""Features for one text in several languages."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError
from spanwise.split_builder._features.base import Doc, FeatureValueError, FieldArrays, join_key
from spanwise.split_builder._features.containers import FeaturesDict, Sequence
from spanwise.split_builder._features.tensor import Text


class Translation(FeaturesDict):
    """A dict with one text for each of `languages`."""

    def __init__(self, languages: Iterable[str], *, doc: Doc = None) -> None:
        super().__init__(dict.fromkeys(_parse_languages(languages), Text()), doc=doc)

    @property
    def languages(self) -> list[str]:
        return sorted(self)


class TranslationVariableLanguages(Sequence):
    """A dict from some of `languages`, or from any languages, to a text or a list of texts.

    It is stored as a sequence of `language` and `translation`, sorted by both. A table's column
    must already be such a list of structs.
    """

    def __init__(self, languages: Iterable[str] | None = None, *, doc: Doc = None) -> None:
        super().__init__({"language": Text(), "translation": Text()}, doc=doc)
        self.languages = sorted(_parse_languages(languages or ())) or None

    def take_snapshot(self, value: Any, key: str) -> Any:
        if not isinstance(value, Mapping):
            return super().take_snapshot(value, key)
        pairs = [
            (language, text)
            for language, texts in value.items()
            for text in (texts if isinstance(texts, list | tuple) else [texts])
        ]
        if not all(isinstance(text, str | bytes) for _, text in pairs):
            raise FeatureValueError(key, "must map each language to a text or a list of texts")
        return [{"language": language, "translation": text} for language, text in sorted(pairs)]

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        fields = super().encode(array, key)
        languages = fields[join_key(key, "language")].flatten().unique().to_pylist()
        if self.languages and (unknown := set(languages).difference(self.languages)):
            reason = f"has the languages {self.languages}, but got {min(unknown)!r}"
            raise FeatureValueError(key, reason)
        return fields


def _parse_languages(languages: Iterable[str]) -> list[str]:
    if isinstance(languages, str):
        raise ConfigError(f"languages must be a list of language codes, not {languages!r}")
    return list(dict.fromkeys(languages))
