"""Detection of a misspelt feature name, which would otherwise be imputed as a missing value."""

import difflib

import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.leaves import iter_leaves
from spanwise.transform._specs.metadata import TransformMetadata

_MIN_SIMILARITY = 0.6


def list_leaf_names(schema: pa.Schema) -> list[str]:
    """Return the name of each column, or of each leaf of a struct column, as in `a/b`."""
    leaves = (leaf for field in schema for leaf in iter_leaves(field.type, (field.name,)))
    return ["/".join(path) for path, _, _ in leaves]


def check_feature_names(metadata: TransformMetadata, schema: pa.Schema) -> None:
    """Raise a `DataError` if `schema` has an unknown name and lacks a feature it may stand for.

    An unknown name may stand for any absent feature that would be imputed. It must resemble the
    feature if that is a label or a copied column, or if the fit's column names are not recorded.
    """
    names = dict.fromkeys(list_leaf_names(schema))
    used_inputs = metadata.get_required_inputs(metadata.outputs)
    absent = {
        key: name
        for name, feature in used_inputs.items()
        if (key := "/".join(feature.path)) not in names
    }
    if not absent:
        return
    known_names = set(metadata.data_columns or ())
    for feature in metadata.inputs.values():
        known_names.update("/".join(path) for path in (feature.path, *feature.partitions))
    # A null struct has no leaves, so it appears under the name of a parent.
    known_names |= {
        name[:index] for name in known_names for index, char in enumerate(name) if char == "/"
    }
    omittable_names = metadata.omittable_inputs
    for name in (name for name in names if name not in known_names):
        similarities = {
            key: difflib.SequenceMatcher(None, name.lower(), key.lower()).ratio() for key in absent
        }
        candidates = [
            key
            for key, similarity in similarities.items()
            if similarity >= _MIN_SIMILARITY
            or (metadata.data_columns is not None and absent[key] not in omittable_names)
        ]
        if candidates:
            nearest = max(candidates, key=similarities.__getitem__)
            raise DataError(
                f"{name!r} is not a feature of the transform; did you mean {nearest!r}? "
                f"If {nearest!r} has no value, pass it as None or remove {name!r}"
            )
