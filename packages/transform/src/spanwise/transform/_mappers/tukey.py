"""The tail transform of Tukey's HH distribution, which maps z to `z * exp(h * z**2 / 2)`."""

import tensorflow as tf

_NEWTON_STEPS = 5


def stretch_tails(z: tf.Tensor, h_left: tf.Tensor, h_right: tf.Tensor) -> tf.Tensor:
    return z * tf.exp(tf.where(z < 0, h_left, h_right) * z * z / 2)


def shrink_tails(x: tf.Tensor, h_left: tf.Tensor, h_right: tf.Tensor) -> tf.Tensor:
    """Invert `stretch_tails`. Lambert's W is solved by Newton's method on its logarithm."""
    target = tf.maximum(tf.where(x < 0, h_left, h_right) * x * x, 1e-300)
    w = tf.math.log1p(target)
    for _ in range(_NEWTON_STEPS):
        w = w / (1 + w) * (1 + tf.math.log(target / w))
    return tf.where(tf.math.is_finite(x), x * tf.exp(-w / 2), x)
