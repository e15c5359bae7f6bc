"""The exception that means a mistake in the input, as opposed to a fault in jaxmt."""

from jaxmt.runtime.escaping import printable


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names it and says why."""

    def __str__(self) -> str:
        """Return the message with its control codes escaped."""
        return printable(super().__str__())
