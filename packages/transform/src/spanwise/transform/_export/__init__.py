"""The saved directory and the entry points of its SavedModel."""
