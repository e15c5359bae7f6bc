"""Putting a cell or a segment on one line."""


def as_one_line(text: str) -> str:
    """Return the text stripped, with a space for each line break and the white space around it."""
    return " ".join(filter(None, map(str.strip, text.split("\n"))))
