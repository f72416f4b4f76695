"""The mapping between Arrow columns and tf.Example features, in both directions."""
