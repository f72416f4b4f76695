"""Inspection of the raw features that a preprocessing_fn reads."""

from spanwise.transform._fitting.tracer import PreprocessingFn, trace_function
from spanwise.transform._specs.tfmd_schema import InputSchema, parse_schema


def get_analyze_input_columns(preprocessing_fn: PreprocessingFn, specs: InputSchema) -> list[str]:
    """Return the sorted names of the features that the analyzers of `preprocessing_fn` read.

    `specs` is a `schema` of `analyze`, or a dict of `tf.TypeSpec`s.
    """
    analyzers = trace_function(preprocessing_fn, parse_schema(specs), {}).trace.analyzers
    return sorted({name for analyzer in analyzers for name in analyzer.features})


def get_transform_input_columns(preprocessing_fn: PreprocessingFn, specs: InputSchema) -> list[str]:
    """Return the sorted names of the features that the outputs of `preprocessing_fn` depend on.

    `specs` is as in `get_analyze_input_columns`.
    """
    sources = trace_function(preprocessing_fn, parse_schema(specs), {}).sources
    return sorted({name for names in sources.values() for name in names})
