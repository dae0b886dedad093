"""What a cell says, however it is spelled."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

_MISSING = re.compile(
    r"|'?--+|\?+|\.|n[/.]?a\.?|<na>|nan|null|\\n|#n/a|#\w+[!?]|#div/0!|missing|unknown"
    r"|not[ _](available|applicable|assessed|done|evaluated|reported|tested)"
    r"|\[(not .*|unknown|pending|discrepancy|completed)\]",
    re.IGNORECASE,
)
_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u200b\ufeff", "")
)
_SYNONYMS = {"true": "yes", "false": "no"}


@lru_cache(maxsize=4096)
def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell.strip()) is not None


def name_key(text: str) -> str:
    """Equal for two spellings that differ only in case, spacing or typography."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


@lru_cache(maxsize=4096)
def value_key(cell: str) -> str:
    """Equal for two spellings of one label: `HPV +` and `hpv+`, `1.0` and `1`, `TRUE` and `yes`."""
    key = re.sub(r"^(-?\d+)[.,]00?$", r"\1", name_key(cell).replace(" ", ""))
    return _SYNONYMS.get(key, key)


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a slip for."""
    by_key = {name_key(choice): choice for choice in choices}
    close = get_close_matches(name_key(word), by_key, n=1, cutoff=cutoff)
    return by_key[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    choice = nearest(word, choices)
    return f" Did you mean {choice!r}?" if choice else ""
