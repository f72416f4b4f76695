"""The class label feature, which stores the index of a class."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError, DataError, PathLike, resolve_location
from spanwise.core.arrow.nested import normalize_array
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.options import check_integer
from spanwise.split_builder._features.base import Doc, FeatureValueError, FieldArrays
from spanwise.split_builder._features.tensor import Tensor


class ClassLabel(Tensor):
    """A class, given by name or index and stored as its index. -1 means unlabelled.

    Pass one of the first three arguments, or assign `names` before the first example is encoded.

    Args:
        names: The names of the classes, in the order of their indices.
        names_file: A UTF-8 file with one name on each line. Blank lines are skipped.
        num_classes: The number of classes. Their names are then their decimal indices.

    Raises:
        ConfigError: If several arguments are given, or TFDS could not read the names back.
    """

    def __init__(
        self,
        *,
        names: Iterable[str] | None = None,
        names_file: PathLike | None = None,
        num_classes: int | None = None,
        doc: Doc = None,
    ) -> None:
        super().__init__((), "int64", doc=doc)
        if sum(argument is not None for argument in (names, names_file, num_classes)) > 1:
            raise ConfigError("ClassLabel takes only one of names, names_file and num_classes")
        self._indices: dict[str, int] = {}
        self._names: tuple[str, ...] = ()
        self.num_classes = num_classes
        if num_classes is not None:
            self.num_classes = check_integer("num_classes", num_classes, 1)
        elif names_file is not None:
            self.names = _read_names(names_file)
        elif names is not None:
            self.names = names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassLabel) and vars(self) == vars(other)

    __hash__ = Tensor.__hash__

    def __repr__(self) -> str:
        return f"ClassLabel(num_classes={self.num_classes})"

    @property
    def has_names(self) -> bool:
        return bool(self._names)

    @property
    def names(self) -> list[str]:
        return list(self._names or map(str, range(self.num_classes or 0)))

    @names.setter
    def names(self, names: Iterable[str]) -> None:
        if isinstance(names, str):
            raise ConfigError(f"names must be a list, not {names!r}; for a path, use names_file")
        names, lines = tuple(names), {""}
        for index, name in enumerate(names):
            # TFDS stores one name per line, strips each line, and skips the empty ones.
            if not isinstance(name, str) or "\n" in name or "\r" in name or name.strip() in lines:
                raise ConfigError(
                    "class names must be distinct, non-blank lines of text, "
                    f"but names[{index}] is {name!r}"
                )
            lines.add(name.strip())
        if self._names not in ((), names):
            raise ConfigError("this ClassLabel already has other names")
        if self.num_classes not in (None, len(names)):
            raise ConfigError(f"num_classes is {self.num_classes}, but got {len(names)} names")
        self.num_classes = check_integer("the number of names", len(names), 1)
        self._names, self._indices = names, {name: index for index, name in enumerate(names)}

    def str2int(self, name: str) -> int:
        """Return the index of the class `name`, or raise `DataError`."""
        if name in self._indices:
            return self._indices[name]
        if not self._names and name.strip().isdecimal() and int(name) < (self.num_classes or 0):
            return int(name)
        raise DataError(f"the ClassLabel has no class named {name!r}")

    def int2str(self, index: int) -> str:
        """Return the name of the class `index`, or raise `DataError`."""
        if not 0 <= index < (self.num_classes or 0):
            raise DataError(f"the ClassLabel has {self.num_classes} classes, but got {index}")
        return self._names[index] if self._names else str(index)

    def parse_scalar(self, value: Any, key: str) -> Any:
        if not isinstance(value, str | bytes):
            return super().parse_scalar(value, key)
        self._get_class_count(key)
        name = value if isinstance(value, str) else value.decode(errors="backslashreplace")
        try:
            return self.str2int(name)
        except DataError:
            raise FeatureValueError(key, f"has no class named {name!r}") from None

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        array, class_count = normalize_array(array), self._get_class_count(key)
        if classify_type(array.type) in (ScalarType.STRING, ScalarType.BINARY):
            names = array.cast(pa.large_binary()).dictionary_encode()
            indices = [self.parse_scalar(name, key) for name in names.dictionary.to_pylist()]
            array = pa.array(indices, pa.int64()).take(names.indices)
        fields = super().encode(array, key)
        for bound in pc.min_max(fields[key]).as_py().values():
            if not -1 <= (bound or 0) < class_count:
                raise FeatureValueError(key, f"has {class_count} classes, but got {bound}")
        return fields

    def _get_class_count(self, key: str) -> int:
        if self.num_classes is None:
            raise ConfigError(
                f"the ClassLabel {key!r} has no classes; pass names, names_file or num_classes, "
                "or assign its names before the build"
            )
        return self.num_classes


def _read_names(names_file: PathLike) -> list[str]:
    try:
        lines = resolve_location(names_file).read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        return [name for line in lines if (name := line.decode().strip())]
    except (OSError, DataError, UnicodeDecodeError) as error:
        raise ConfigError(f"cannot read names_file={str(names_file)!r}: {error}") from error
