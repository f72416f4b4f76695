"""Conversion of features to and from TFDS's `features.json`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.leaves import Shape
from spanwise.split_builder._features.audio import Audio
from spanwise.split_builder._features.base import Documentation, Feature, join_key
from spanwise.split_builder._features.bounding_box import BBoxFeature
from spanwise.split_builder._features.class_label import ClassLabel
from spanwise.split_builder._features.containers import Dataset, FeaturesDict, Sequence
from spanwise.split_builder._features.image import Image, LabeledImage
from spanwise.split_builder._features.media import FILE_CONTENT
from spanwise.split_builder._features.root import SequenceColumns, to_root_feature
from spanwise.split_builder._features.tensor import Scalar, Tensor, Text
from spanwise.split_builder._features.translation import Translation, TranslationVariableLanguages
from spanwise.split_builder._features.video import Video

type Json = dict[str, Any]


def to_json(feature: Feature, in_sequence: bool = False) -> Json:
    """Return the JSON from which TFDS reconstructs `feature`."""
    if isinstance(feature, SequenceColumns):
        feature = feature.sequence
    class_name, field, content = _describe_feature(feature, in_sequence)
    entry = {
        "pythonClassName": f"tensorflow_datasets.core.features.{class_name}",
        field: _omit_defaults(content),
    }
    if not feature.doc:
        return entry
    doc = Documentation(feature.doc) if isinstance(feature.doc, str) else feature.doc
    return entry | _omit_defaults({"description": doc.desc, "valueRange": doc.value_range})


def _describe_feature(feature: Feature, in_sequence: bool) -> tuple[str, str, Json]:
    """Return TFDS's class, its field in the `Feature` message, and the content of that field."""
    content: Json
    match feature:
        case Text(optional=False):  # TFDS's Text loses `optional` when loaded.
            return "text_feature.Text", "text", {}
        case ClassLabel():
            return "class_label_feature.ClassLabel", "classLabel", _describe_classes(feature)
        case BBoxFeature():
            content = _describe_array(feature.shape, feature.dtype)
            content["bboxFormat"] = feature.bbox_format
            return "bounding_boxes.BBoxFeature", "boundingBox", content
        case Scalar(encoding="none"):  # TFDS's Scalar loses `encoding` when loaded.
            return "scalar.Scalar", "tensor", _describe_tensor(feature)
        case Tensor():
            return "tensor_feature.Tensor", "tensor", _describe_tensor(feature)
        case Translation():
            return (
                "translation_feature.Translation",
                "translation",
                {"languages": feature.languages},
            )
        case FeaturesDict():
            children = {name: to_json(child, in_sequence) for name, child in feature.items()}
            return "features_dict.FeaturesDict", "featuresDict", {"features": children}
        case TranslationVariableLanguages():
            content = {"languages": feature.languages, "variableLanguagesPerExample": True}
            return "translation_feature.TranslationVariableLanguages", "translation", content
        case Sequence():
            is_dataset = isinstance(feature, Dataset)
            class_name = "dataset_feature.Dataset" if is_dataset else "sequence_feature.Sequence"
            length = str(_get_readable_length(feature, in_sequence) or -1)
            content = {"feature": to_json(feature.feature, in_sequence=True), "length": length}
            return class_name, "sequence", content
        case LabeledImage():
            content = _describe_image(feature) | {"label": _describe_classes(feature.labels)}
            return "labeled_image.LabeledImage", "image", content
        case Image():
            return "image_feature.Image", "image", _describe_image(feature)
        case Video(frames=frames):
            content = _describe_image(frames.feature, _get_readable_length(frames, in_sequence))
            content["ffmpegExtraArgs"] = list(feature.ffmpeg_extra_args)
            return "video_feature.Video", "video", content
        case Audio():
            content = _describe_tensor(feature.samples) | {
                "fileFormat": feature.file_format,
                "sampleRate": feature.sample_rate and str(feature.sample_rate),
                "lazyDecode": feature.lazy_decode,
            }
            return "audio_feature.Audio", "audio", content
    raise ConfigError(f"TFDS has no equivalent of the feature class {type(feature).__name__}")


def _get_readable_length(sequence: Sequence, in_sequence: bool) -> int | None:
    """Return the length to declare. TFDS cannot parse nested sequences that have a fixed one."""
    is_nested = in_sequence or any(spec.sequence_rank > 1 for spec in sequence.get_field_specs(""))
    return None if is_nested else sequence.length


def _describe_array(shape: Shape, dtype: str) -> Json:
    dimensions = {"dimensions": [str(size or -1) for size in shape]} if shape else {}
    return {"shape": dimensions, "dtype": "string" if dtype == "bytes" else dtype}


def _describe_tensor(tensor: Tensor) -> Json:
    options: Json = {"encoding": tensor.encoding, "optional": tensor.optional}
    for name, bound in (("minimum", tensor.minimum), ("maximum", tensor.maximum)):
        options[name] = None if bound is None else str(bound)
    return _describe_array(tensor.shape, tensor.dtype) | options


def _describe_image(image: Image, *outer_sizes: int | None) -> Json:
    options = {"encodingFormat": image.encoding_format, "useColormap": image.use_colormap}
    return _describe_array((*outer_sizes, *image.shape), image.dtype) | options


def _describe_classes(label: ClassLabel) -> Json:
    return {"numClasses": str(label.num_classes or 0)}


def _omit_defaults(content: Json) -> Json:
    return {name: value for name, value in content.items() if value or isinstance(value, dict)}


def iter_label_files(feature: Feature, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file from which TFDS reads class names."""
    if isinstance(feature, FeaturesDict):
        for name, child in feature.features.items():
            yield from iter_label_files(child, (prefix and f"{prefix}-") + name.replace("/", "."))
    elif isinstance(feature, Sequence):
        yield from iter_label_files(feature.feature, prefix)
    elif isinstance(feature, LabeledImage):
        yield from iter_label_files(feature.labels, prefix)
    elif isinstance(feature, ClassLabel) and feature.has_names:
        yield f"{prefix}.labels.txt", "".join(f"{name}\n" for name in feature.names).encode()


def from_json(entry: Json) -> Feature:
    """Return a feature that decodes `entry`. Images, video frames and lazy audio stay encoded."""
    feature = _parse_feature(entry, "")
    has_columns = isinstance(feature, Sequence) and isinstance(feature.feature, FeaturesDict)
    return to_root_feature(feature) if has_columns else feature


def _parse_feature(entry: Json, key: str) -> Feature:
    if "proto_cls" in entry:
        # Some TFDS releases store the message name, such as ImageFeature, not the field name.
        message, content = entry["proto_cls"].rpartition(".")[2], entry["content"]
        field = message[0].lower() + message[1:].removesuffix("Feature")
        content = json.loads(content) if isinstance(content, str) else content
        entry = {"pythonClassName": entry["type"], field: content}
    if "pythonClassName" not in entry:
        return _parse_legacy_feature(entry["type"], entry["content"], key)
    match entry:
        case {"featuresDict": content}:
            return _parse_dict(content.get("features", {}), key)
        case {"sequence": content}:
            return _parse_sequence(content, key)
        case {"audio": {"lazyDecode": True}} | {"image": _}:
            return FILE_CONTENT
        case {"tensor": content} | {"audio": content} | {"boundingBox": content}:
            return _parse_tensor(content, content.get("shape", {}).get("dimensions", ()))
        case {"classLabel": _}:
            return Scalar("int64")
        case {"text": _}:
            return Text()
        case {"video": _}:
            return Sequence(FILE_CONTENT)
        case {"translation": {"variableLanguagesPerExample": True}}:
            return Sequence({"language": Text(), "translation": Text()})
        case {"translation": content}:
            return FeaturesDict(dict.fromkeys(content["languages"], Text()))
        case {"jsonFeature": content}:
            return _parse_legacy_feature(entry["pythonClassName"], json.loads(content["json"]), key)
    raise _make_unsupported_error(entry["pythonClassName"], key)


def _parse_legacy_feature(class_name: str, content: Json, key: str) -> Feature:
    match class_name.rpartition(".")[2]:
        case "FeaturesDict":
            return _parse_dict(content, key)
        case "Sequence" | "Dataset":
            return _parse_sequence(content, key)
        case "Tensor" | "Audio":
            return _parse_tensor({"dtype": "int64"} | content, content["shape"])
        case "BBoxFeature":
            return Tensor((4,), "float32")
        case "ClassLabel":
            return Scalar("int64")
        case "Text" if not content.get("use_encoder"):
            return Text()
        case "Image":
            return FILE_CONTENT
    raise _make_unsupported_error(class_name, key)


def _parse_dict(children: Json, key: str) -> Feature:
    return FeaturesDict(
        {n: _parse_feature(child, join_key(key, n)) for n, child in children.items()}
    )


def _parse_sequence(content: Json, key: str) -> Feature:
    length = int(content.get("length") or -1)
    return Sequence(_parse_feature(content["feature"], key), length if length > 0 else None)


def _parse_tensor(content: Json, dimensions: Iterable[str | int | None]) -> Tensor:
    shape = tuple(int(size) if size else None for size in dimensions)
    dtype, encoding = content["dtype"], content.get("encoding", "none").lower()
    if encoding == "none":
        dtype = {"string": "bytes", "float64": "float32", "bfloat16": "float32"}.get(dtype, dtype)
    return Tensor(shape, dtype, encoding, content.get("optional", False))


def _make_unsupported_error(class_name: str, key: str) -> DataError:
    return DataError(f"feature {key!r} is a {class_name}, which only TFDS itself can load")
