"""Job factories, in one module per tool so that a process imports only the tool it times."""
