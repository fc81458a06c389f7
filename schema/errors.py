"""The one exception that users see."""


class ModelError(Exception):
    """A fault in a model, its file or its input. The message names the cause."""
