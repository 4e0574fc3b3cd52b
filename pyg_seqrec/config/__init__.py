"""Each option, declared and validated once for Python, flags and the saved model."""
