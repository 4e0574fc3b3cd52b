"""The error for a caller's mistake."""


class InputError(ValueError):
    """Bad data, options or files. The message names the cause; the CLI prints it and exits 2."""
