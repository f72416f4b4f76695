"""`FeaturePath`, a feature's path with the methods of TFDV's class of that name."""

import json
from collections.abc import Iterable
from typing import Self

from tensorflow_metadata.proto.v0 import path_pb2

from spanwise.core import ConfigError


class FeaturePath(tuple[str, ...]):
    """A tuple of the steps from a column into its structs. A string is a single step.

    Raises:
        ConfigError: If a step is not a string.

    >>> str(FeaturePath(["user"]).child("age"))
    'user.age'
    """

    __slots__ = ()

    def __new__(cls, steps: Iterable[str]) -> Self:
        steps = (steps,) if isinstance(steps, str) else tuple(steps)
        if not all(isinstance(step, str) for step in steps):
            raise ConfigError(f"the steps of a FeaturePath must be strings, not {steps!r}")
        return super().__new__(cls, steps)

    def __str__(self) -> str:
        return ".".join(self)

    @classmethod
    def from_string(cls, path_string: str) -> Self:
        """Split `path_string` at every dot."""
        return cls(path_string.split(".") if path_string else ())

    @classmethod
    def from_proto(cls, path_proto: path_pb2.Path) -> Self:
        return cls(path_proto.step)

    @classmethod
    def from_json(cls, path_json: str) -> Self:
        return cls(json.loads(path_json))

    def to_proto(self) -> path_pb2.Path:
        return path_pb2.Path(step=self)

    def to_json(self) -> str:
        return json.dumps(self)

    def steps(self) -> tuple[str, ...]:
        return tuple(self)

    def child(self, child_step: str) -> Self:
        return type(self)((*self, child_step))

    def parent(self) -> Self:
        """Return the path without its last step. Raises `ConfigError` if it is empty."""
        if not self:
            raise ConfigError("the empty FeaturePath has no parent")
        return type(self)(self[:-1])
