"""Feature types, and their encoding as tf.Example fields and as TFDS JSON."""
