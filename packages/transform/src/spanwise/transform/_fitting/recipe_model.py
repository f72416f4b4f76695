"""The TensorFlow model of a fitted recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from spanwise import preprocess
from spanwise.preprocess.program import Program
from spanwise.transform._fitting.metadata_builder import build_metadata
from spanwise.transform._fitting.tracer import trace_function
from spanwise.transform._recipes.backend import evaluate_program
from spanwise.transform._recipes.specs import find_nullable_inputs, make_input_specs
from spanwise.transform._runtime.model import Model, NamedTensors
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.metadata import StoredFeatures
from spanwise.transform._tracing.vocabulary_assets import Vocabulary, list_tokens_by_id


def build_recipe_model(
    fitted: preprocess.FittedRecipe,
    declared: Mapping[str, Feature],
    labels: Sequence[str],
    stored_features: StoredFeatures | None,
) -> Model:
    """Trace the program of `fitted`.

    Args:
        declared: Any known specs of the raw features.
        labels: The inputs that the serving signatures omit. By default, the recipe's label.
    """
    program = fitted.program
    inputs = make_input_specs(program, declared)
    optional_outputs = {
        output
        for output, names in find_nullable_inputs(program).items()
        if any(inputs[name].kind == "optional" for name in names)
    }

    def compute_outputs(features: NamedTensors) -> NamedTensors:
        computed = Program(tuple(output for output in program.outputs if not output.is_passthrough))
        vectors, outputs = evaluate_program(computed, features), {}
        for output in program.outputs:
            name, shape = output.name, output.node.shape
            if output.is_passthrough:
                (input_name,) = Program((output,)).inputs
                outputs[name] = features[input_name]
            else:
                outputs[name] = vectors[name].to_tensor(shape, is_optional=name in optional_outputs)
        return outputs

    traced = trace_function(compute_outputs, inputs, {})
    labels = labels or [name for name in inputs if inputs[name].matches_name(fitted.recipe.label)]
    metadata = build_metadata(traced, inputs, [], list(labels))
    register_name = traced.trace.registry.register_name
    vocabularies = [
        Vocabulary(register_name(name, name, name), list_tokens_by_id(entry, tf.string), tf.string)
        for name, entry in fitted.vocabularies.items()
    ]
    metadata = replace(
        metadata,
        values=fitted.values(),
        recipe=fitted.recipe.to_json(),
        outputs={
            name: replace(spec, kind="optional") if name in optional_outputs else spec
            for name, spec in metadata.outputs.items()
        },
        id_ranges={out.name: list(out.id_range) for out in program.outputs if out.id_range},
        vocabularies={entry.name.key: entry.get_metadata() for entry in vocabularies},
        assets={entry.name.key: entry.filename for entry in vocabularies},
        data_columns=sorted({*inputs, *(record.column for record in fitted.describe_columns())}),
    )
    return Model(traced.graph, metadata, traced.tensors, vocabularies, stored_features)
