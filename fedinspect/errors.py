"""The one exception that means "fix your input", and help in wording it."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and, where it can, the fix.

    Example:
        >>> try:
        ...     fedinspect.run({"data": {"source": "digit"}})
        ... except InputError as error:
        ...     print(error)
        data.source 'digit' is neither a file nor built in. Did you mean 'digits'?
    """


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    names = list(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(names) > 30 else ""
    return f"Choose from: {', '.join(names[:30])}{more}."


def printable(text: str) -> str:
    """With control characters spelled out, so that a name can't steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
