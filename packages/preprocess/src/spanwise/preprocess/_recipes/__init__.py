"""The recipe language, and the inputs that it applies to."""
