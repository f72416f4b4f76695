"""The recipe steps, each written once over the primitives."""
