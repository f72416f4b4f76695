"""Views of statistics protos, and the statistical tests that compare them."""
