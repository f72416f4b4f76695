"""The metadata of a fit, and its serialization to spanwise_transform.json."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spanwise.core import DataError
from spanwise.transform._specs.feature import Feature, to_io_feature
from spanwise.transform._specs.host_tensors import StringTensor

FORMAT_VERSION = 1
_MAX_PREVIEW_SIZE = 10_000

type StoredFeatures = Mapping[str, Mapping[str, Any]]
"""The `dtype` and `shape` of each feature of a dataset, as in its layout's JSON."""


@dataclass(frozen=True)
class VocabularyMetadata:
    """The asset file of a vocabulary. `lineage` identifies the vocabulary across fits."""

    filename: str
    size: int
    dtype: str
    has_frequencies: bool
    lineage: str

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.filename,
            "size": self.size,
            "dtype": self.dtype,
            "has_frequencies": self.has_frequencies,
            "lineage": self.lineage,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(
            entry["file"], entry["size"], entry["dtype"], entry["has_frequencies"], entry["lineage"]
        )


@dataclass(frozen=True)
class TransformMetadata:
    """Everything about a fit except its graph. The package's README describes the stored form."""

    values: list[dict[str, Any]]
    label: list[str]
    """The inputs that the serving signatures omit."""
    recipe: dict[str, Any] | None
    inputs: dict[str, Feature]
    outputs: dict[str, Feature]
    sources: dict[str, list[str]]
    """The inputs that each output is computed from."""
    copied: list[str]
    """The inputs that are only passed through unchanged."""
    id_ranges: dict[str, list[int]]
    vocabularies: dict[str, VocabularyMetadata]
    assets: dict[str, str]
    inverses: dict[str, list[dict[str, Any]]]
    fingerprint: str | None
    data_columns: list[str] | None = None
    """The leaf names of all columns of the fitted data, if its schema was known."""

    def to_json(self, checksums: Mapping[str, str]) -> bytes:
        document = {
            "format_version": FORMAT_VERSION,
            "values": self.values,
            "label": self.label,
            "recipe": self.recipe,
            "inputs": [feature.to_json() for feature in self.inputs.values()],
            "outputs": [feature.to_json() for feature in self.outputs.values()],
            "sources": self.sources,
            "copied": self.copied,
            "id_ranges": self.id_ranges,
            "vocabularies": {name: entry.to_json() for name, entry in self.vocabularies.items()},
            "assets": self.assets,
            "inverses": self.inverses,
            "fingerprint": self.fingerprint,
            "data_columns": self.data_columns,
            "checksums": checksums,
        }
        return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"

    @staticmethod
    def from_json(content: bytes, location: str) -> tuple[TransformMetadata, dict[str, str]]:
        """Return the metadata in `content`, and the checksums of the other files."""
        try:
            document = json.loads(content)
            if (version := document["format_version"]) != FORMAT_VERSION:
                raise ValueError(f"its format is version {version}, which needs a newer Spanwise")
            return TransformMetadata(
                values=document["values"],
                label=document["label"],
                recipe=document["recipe"],
                inputs={entry["name"]: Feature.from_json(entry) for entry in document["inputs"]},
                outputs={entry["name"]: Feature.from_json(entry) for entry in document["outputs"]},
                sources=document["sources"],
                copied=document["copied"],
                id_ranges=document["id_ranges"],
                vocabularies={
                    name: VocabularyMetadata.from_json(entry)
                    for name, entry in dict(document["vocabularies"]).items()
                },
                assets=document["assets"],
                inverses=document["inverses"],
                fingerprint=document["fingerprint"],
                data_columns=document.get("data_columns"),
            ), dict(document["checksums"])
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{location} cannot be read: {error}") from error

    @property
    def omittable_inputs(self) -> set[str]:
        """The inputs whose columns may be absent, in which case their outputs are omitted."""
        return {*self.label, *self.copied}

    def get_raw_feature_spec(self) -> dict[str, Any]:
        return {name: to_io_feature(feature) for name, feature in self.inputs.items()}

    def get_transformed_feature_spec(self) -> dict[str, Any]:
        return {name: to_io_feature(spec, is_sorted=True) for name, spec in self.outputs.items()}

    def get_computable_outputs(self, input_names: Iterable[str]) -> list[str]:
        """Return the outputs that depend only on `input_names`."""
        available = set(input_names)
        return [name for name in self.outputs if available.issuperset(self.sources[name])]

    def get_required_inputs(self, outputs: Iterable[str]) -> dict[str, Feature]:
        required = {source for name in outputs for source in self.sources[name]}
        return {name: feature for name, feature in self.inputs.items() if name in required}


def to_json_value(value: Any) -> Any:
    """Return a tensor as JSON values. Bytes, infinities and NaN become strings."""
    if isinstance(value, StringTensor):
        texts = [token.decode(errors="backslashreplace") for token in value.flat.to_pylist()]
        return np.array(texts, object).reshape(value.shape).tolist()
    array = np.asarray(value)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        array = np.where(np.isfinite(array), array.astype(object), array.astype(str))
    return array.tolist()


def to_json_preview(value: Any) -> Any:
    """Like `to_json_value`, but truncate a tensor of over `_MAX_PREVIEW_SIZE` items."""
    shape = getattr(value, "shape", ())
    if np.prod(shape) <= _MAX_PREVIEW_SIZE:
        return to_json_value(value)
    is_text = isinstance(value, StringTensor)
    first = StringTensor.from_array(value.flat[:100]) if is_text else value.reshape(-1)[:100]
    return {"shape": list(shape), "first": to_json_value(first)}
