"""Errors that the user can mend. They are shown as one message, without a traceback."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the user's input. The message names the file, the value and the remedy."""


class SlideError(UserError):
    """One slide or feature file cannot be used. The rest of its cohort goes on."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Name the first few offenders, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


@contextmanager
def naming_a_full_disk() -> Iterator[None]:
    """Each library has its own error for that, but their messages quote the system or SQLite."""
    signs = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
    try:
        yield
    except Exception as error:
        if any(sign in str(error) for sign in signs):
            raise UserError(
                "The disk is full. Finished work is kept: make room (see `clear-hpv clean`), and "
                "run again."
            ) from error
        raise


def printable(text: object) -> str:
    """A path or a message, with the bytes of a file name that are not UTF-8 spelt as escapes."""
    return os.fsencode(str(text)).decode(errors="backslashreplace")
