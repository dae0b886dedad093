"""Reading the user's files."""

from contextlib import suppress
from pathlib import Path

from ftfy import guess_bytes

from clear_hpv_assets.errors import UserError


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if len(data) > max_bytes:
        raise UserError(
            f"{path} is larger than the limit of {max_bytes / 1e6:g} MB. "
            "Check that it is the right file, and remove what the study does not need."
        )
    return data


def read_text(path: Path, max_bytes: int) -> str:
    # It tries a fixed order. Statistical detectors misread short tables, even in UTF-8.
    text = "\0"
    with suppress(UnicodeError):
        text, _ = guess_bytes(read_bytes(path, max_bytes))
    if "\0" in text:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.removeprefix("\ufeff")
