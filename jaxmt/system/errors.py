"""The one exception that means a mistake in the input, not a fault in jaxmt."""


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names it and says why."""
