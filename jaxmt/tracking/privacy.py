"""Removing the user's folders and credentials from what is sent to a tracker or logged."""

import re
from pathlib import PurePath

from jaxmt.config.merging import Flat, is_option
from jaxmt.config.settings import portable

_SECRET_NAME = re.compile(r"(key|token|secret|password)$", re.IGNORECASE)
_URL = re.compile(r"(?P<scheme>\w://)([^/\s]*@)?(?P<place>[^?#\s]*)\S*")


def shareable_settings(settings: Flat) -> Flat:
    """Return the settings with every path cut to its file name, and without credentials.

    `portable` knows which of jaxmt's settings are paths. A config file's own options may hold
    anything, so they are judged by their names and by the form of their values.
    """
    shared = dict(settings)
    for key, value in settings.items():
        if isinstance(value, str) and is_option(key):
            is_secret = _SECRET_NAME.search(key)
            shared[key] = "(hidden)" if is_secret else _without_folders(without_credentials(value))
    return {
        key: without_credentials(value) if isinstance(value, str) else value
        for key, value in portable(shared).items()
    }


def without_credentials(text: str) -> str:
    """Return the text without the user, password and query of any URL in it."""
    return _URL.sub(r"\g<scheme>\g<place>", text)


def _without_folders(text: str) -> str:
    """Return the text with each path cut to its file name. A path may be the whole text, or an item
    of a list such as "/a/x:a/y" or "x=/a/x,y=a/y". A URL and a fraction stay whole."""
    return re.sub(r"(?<![^:,=])(?!//|\d)[^:,=]*/[^:,]+", lambda path: PurePath(path[0]).name, text)
