"""Reading the user's files."""

from pathlib import Path

from charset_normalizer import from_bytes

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
    # Left to choose among all code pages, the detector misreads short Western tables.
    text = from_bytes(
        read_bytes(path, max_bytes), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(text)
