"""The analyzers and tensor annotations that are recorded while a preprocessing_fn is traced."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._graph.bindings import Binding
from spanwise.transform._graph.graph import Feeds
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.host_tensors import HostTensor
from spanwise.transform._tracing.combiners import Combiner
from spanwise.transform._tracing.vocabulary_assets import Vocabulary, VocabularyRegistry

Reduction = tuple[Combiner, Mapping[str, tf.Tensor]]
"""A combiner, and the tensors that it receives for each batch, by role."""


@dataclass(frozen=True)
class AnalyzerResult:
    """The values of an analyzer's outputs."""

    tensors: Mapping[str, HostTensor | Binding]
    display_values: Mapping[str, Any] | None = None
    """The entry of `FittedTransform.values`, if it differs from `tensors`."""
    vocabulary: Vocabulary | None = None


@dataclass(frozen=True)
class Analyzer:
    """One analyzer call. `finish` computes its result from those of its reductions."""

    name: str
    kind: str
    features: list[str]
    reductions: Sequence[Reduction]
    finish: Callable[..., AnalyzerResult]
    outputs: Mapping[str, tf.Tensor]


@dataclass(frozen=True)
class IdRange:
    """Ids are in `range(count + extra)` or in `others`."""

    count: Any
    """A number, or a tensor that depends on no input."""
    extra: int = 0
    others: tuple[int, ...] = ()


@dataclass
class Trace:
    """The state of one trace. Tensor annotations are keyed by `tensor.ref()`."""

    graph: tf.Graph
    inputs: Mapping[str, Feature]
    feeds: Feeds
    registry: VocabularyRegistry
    analyzers: list[Analyzer] = field(default_factory=list)
    id_ranges: dict[Any, IdRange] = field(default_factory=dict)
    inverses: dict[Any, list[dict[str, Any]]] = field(default_factory=dict)
    """The steps that invert a tensor's scaling, in order."""
    tables: dict[Any, Any] = field(default_factory=dict)
    """The lookup table for each vocabulary path tensor."""
    escaped_tokens: set[Any] = field(default_factory=set)
    """The string tensors in which `ESCAPED_SPACE` has replaced each space."""
    sparse_shapes: dict[Any, tf.Tensor] = field(default_factory=dict)
    true_sparse: set[Any] = field(default_factory=set)
    time_features: set[str] = field(default_factory=set)
    """The features that a `time_part` may depend on."""
    assumed_seconds_features: set[str] = field(default_factory=set)
    """The features that `time_part` assumed to be Unix seconds."""

    def is_raw(self, tensor: tf.Tensor) -> bool:
        """Return whether `tensor` is a component of a raw feature."""
        return tensor.graph is self.graph and tensor.op.name in self.feeds

    def find_source_features(self, tensors: Sequence[tf.Tensor]) -> list[str]:
        """Return the sorted names of the raw features that `tensors` depend on."""
        visited, pending = set(), [tensor.op for tensor in tensors]
        while pending:
            if (op := pending.pop()).name not in visited:
                visited.add(op.name)
                pending += (tensor.op for tensor in op.inputs)
        return sorted({self.feeds[name][0] for name in visited if name in self.feeds})


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def activate_trace(trace: Trace) -> Iterator[None]:
    token = _trace.set(trace)
    try:
        yield
    finally:
        _trace.reset(token)


def get_optional_trace() -> Trace | None:
    return _trace.get()


def get_current_trace() -> Trace:
    trace = _trace.get()
    if trace is None or tf.executing_eagerly():
        raise ConfigError(
            "this function is not fitted: it needs a pass over the whole data, so it can only be "
            "called in a preprocessing_fn that is given to spanwise.transform.analyze"
        )
    return trace


def add_analyzer(
    kind: str,
    reductions: Sequence[Reduction],
    finish: Callable[..., AnalyzerResult],
    **outputs: tf.TensorSpec,
) -> dict[str, tf.Tensor]:
    """Register an analyzer, and return a placeholder for each of `outputs`."""
    trace = get_current_trace()
    if tf.compat.v1.get_default_graph() is not trace.graph:
        raise ConfigError(
            "an analyzer cannot be called inside tf.cond, a loop or a nested tf.function; "
            "call it before, and use its result there"
        )
    reductions = [
        (combiner, {k: _make_symbolic(v) for k, v in tensors.items()})
        for combiner, tensors in reductions
    ]
    features = trace.find_source_features(
        [tensor for _, tensors in reductions for tensor in tensors.values()]
    )
    name = "/".join(filter(None, ["+".join(features), trace.graph.get_name_scope()]))
    with tf.control_dependencies(None):
        placeholders = {
            key: create_op("Placeholder", name=key, dtype=spec.dtype, shape=spec.shape)
            for key, spec in outputs.items()
        }
    trace.analyzers.append(Analyzer(name, kind, features, reductions, finish, placeholders))
    return placeholders


def create_op(
    op: str, *inputs: tf.Tensor, name: str | None = None, **attributes: tf.DType | tf.TensorShape
) -> tf.Tensor:
    """Add an op to the graph, in a third of the time that TensorFlow's wrappers take.

    Used on common paths, because tracing dominates the time of a cached or wide fit.
    """
    protos = {
        key: tf.compat.v1.AttrValue(type=value.as_datatype_enum)
        if isinstance(value, tf.DType)
        else tf.compat.v1.AttrValue(shape=value.as_proto())
        for key, value in attributes.items()
    }
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(op, list(inputs), name=name, attrs=protos).outputs[0]


def create_cast(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tensor if tensor.dtype == dtype else create_op("Cast", tensor, DstT=dtype)


def _make_symbolic(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tf.is_symbolic_tensor(tensor) else tf.identity(tensor)


def with_name_scope[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run `function` in the name scope of its `name` argument, or of its own name.

    Scopes appear in stored analyzer and asset names, so decorate only public functions.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_in_scope(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        name = signature.bind(*args, **kwargs).arguments.get("name")
        with tf.name_scope(name or function.__name__):
            return function(*args, **kwargs)

    return cast(
        Callable[Arguments, Result], tf.autograph.experimental.do_not_convert(call_in_scope)
    )


def record_id_range(values: tf.Tensor, ids: IdRange) -> tf.Tensor:
    """Record the id range of `values` for the transformed schema, and return `values`."""
    if trace := _trace.get():
        trace.id_ranges[values.ref()] = ids
    return values


def record_inverse(result: tf.Tensor, source: tf.Tensor, step: dict[str, Any] | None) -> tf.Tensor:
    """Record that `step` maps `result` back to `source`. None is the identity."""
    if trace := _trace.get():
        previous_steps = trace.inverses.get(source.ref(), [])
        trace.inverses[result.ref()] = [step, *previous_steps] if step else previous_steps
    return result
