"""Errors that the user can mend. They are shown as one message, without a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message names the file, the value and the remedy."""


class SlideError(UserError):
    """One slide or feature file cannot be used. The rest of its cohort goes on."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Name the first few offenders, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
