"""A `.clearhpv` file: a zip of JSON, safetensors and JPEG files, each with its checksum."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.model.card import Card

SUFFIX = ".clearhpv"
FILE_FORMAT = 1
MOST_BYTES = 2 * 10**9

_INDEX, _CARD, _CARD_TEXT = "index.json", "card.json", "card.txt"
_PART = re.compile(r"(fold-\d+/)?[\w-]+\.(json|safetensors|txt|jpg)", re.ASCII)


def is_model_file(name: str | Path) -> bool:
    return str(name).lower().endswith(SUFFIX)


def fold_folder(fold: int) -> str:
    return f"fold-{fold}"


def write_model_file(path: Path, card: Card, parts: Mapping[str, bytes]) -> None:
    """Equal models give equal bytes."""
    texts = {_CARD_TEXT: card.text(), _CARD: card.model_dump_json(indent=1)}
    parts = {name: text.encode() for name, text in texts.items()} | dict(parts)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
    index = json.dumps({"format_version": FILE_FORMAT, "sha256": checksums}, indent=1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in ({_INDEX: index.encode()} | parts).items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_card(path: Path) -> Card:
    """Without reading the weights."""
    with _opened(path) as (archive, checksums):
        return Card.model_validate_json(_checked(archive, checksums, _CARD))


def read_model_file(path: Path) -> tuple[Card, dict[str, bytes]]:
    """The card, and every part by its relative path."""
    with _opened(path) as (archive, checksums):
        parts = {name: _checked(archive, checksums, name) for name in checksums}
        return Card.model_validate_json(parts[_CARD]), parts


def damaged(path: Path, cause: object) -> UserError:
    return UserError(
        f"{path} is no CLEAR-HPV model file, or is damaged or altered: {cause}. Copy it again, or "
        "ask for a new export."
    )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, str]]]:
    if not path.is_file():
        raise UserError(f"There is no model file {path}. `clear-hpv export` writes one.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it holds more than {MOST_BYTES // 10**9} GB")
            index = json.loads(archive.read(_INDEX))
            if index["format_version"] > FILE_FORMAT:
                raise UserError(
                    f"{path} has format version {index['format_version']}, and this CLEAR-HPV "
                    f"reads up to version {FILE_FORMAT}. Upgrade CLEAR-HPV."
                )
            listed, names = index["sha256"], archive.namelist()
            if sorted(names) != sorted([_INDEX, *listed]) or not all(map(_PART.fullmatch, names)):
                raise ValueError("its parts are not the ones that it lists")
            yield archive, listed
    except (ValueError, LookupError, TypeError, OSError, EOFError, RuntimeError) as error:
        raise damaged(path, str(error).partition("\n")[0]) from error
    except (zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, error) from error


def _checked(archive: zipfile.ZipFile, checksums: dict[str, str], name: str) -> bytes:
    content = archive.read(name)
    if hashlib.sha256(content).hexdigest() != checksums[name]:
        raise ValueError(f"{name} does not match its checksum")
    return content
