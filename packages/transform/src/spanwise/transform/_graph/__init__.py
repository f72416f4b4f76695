"""A traced TensorFlow graph, and the execution of its subgraphs."""
