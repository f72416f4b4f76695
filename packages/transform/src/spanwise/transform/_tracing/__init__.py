"""State that analyzers and mappers record while a preprocessing_fn is traced."""
