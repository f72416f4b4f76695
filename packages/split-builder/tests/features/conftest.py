import numpy as np
import pytest

from spanwise import split_builder as sb


@pytest.fixture
def build_examples(output_directory):
    def build_examples(features, examples, **options):
        """Write `examples` in their order, and return them as `load` reads them."""
        splits = {"train": examples if hasattr(examples, "schema") else enumerate(examples)}
        sb.build_dataset(
            output_directory, splits, features=features, disable_shuffling=True, **options
        )
        return sb.load(output_directory).to_table().to_pylist()

    return build_examples


@pytest.fixture
def compare_with_tfds(tfds, build_examples, output_directory):
    import tensorflow as tf

    def to_numpy(value):
        if isinstance(value, dict):
            return {name: to_numpy(item) for name, item in value.items()}
        if isinstance(value, tf.data.Dataset):
            return list(map(to_numpy, value))
        is_ragged = isinstance(value, tf.RaggedTensor)
        return value.dtype.name, value.to_list() if is_ragged else value.numpy()

    def compare_with_tfds(declare_features, examples):
        """Check that TFDS reads from our files what it reads from its own serialization.

        `declare_features` is called with `tfds.features` and with `split_builder`. Returns TFDS's
        restored features, and the examples as `load` reads them.
        """
        reference = declare_features(tfds.features)
        expected = [reference.deserialize_example(reference.serialize_example(e)) for e in examples]
        loaded = build_examples(declare_features(sb), examples)
        builder = tfds.builder_from_directory(output_directory)
        actual = builder.as_dataset(split="train")
        np.testing.assert_equal(list(map(to_numpy, actual)), list(map(to_numpy, expected)))
        assert type(builder.info.features) is type(reference)
        return builder.info.features, loaded

    return compare_with_tfds
