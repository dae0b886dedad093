"""Matching ids in tables to the ids of files. Ids are text: `007` is not `7`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import lru_cache
from typing import TypeVar

from clear_hpv_assets.cohorts.values import name_key

T = TypeVar("T")

_EXTENSIONS = re.compile(
    r"(\.(svs|svslide|tiff?|btf|qptiff|ome|ndpi|mrxs|scn|bif|vms|vmu|vsi|czi|dcm|isyntax|avs"
    r"|tf2|tf8|ptiff?|dicom|h5|hdf5|pt|pth))+$",
    re.IGNORECASE,
)
_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", re.IGNORECASE)
_BARCODE = re.compile(r"TCGA-[0-9A-Z]{2}-[0-9A-Z]{4}(?![0-9A-Z])", re.IGNORECASE)
_NORMAL_SAMPLE = re.compile(_BARCODE.pattern + r"-(1\d)(?!\d)", re.IGNORECASE)
# Between two digits it tells ids apart, as in `1-12` and `11-2`.
_IDLE_SEPARATOR = re.compile(r"(?<=[^\W\d_])[ _-]+(?=\w)|(?<=\d)[ _-]+(?=[^\W\d_])")
_WORD_END = re.compile(r"[\W_]|$")
_CACHED_IDS = 16_384


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def barcode_patient(text: str) -> str | None:
    """The patient's part of a TCGA barcode."""
    barcode = _BARCODE.match(text)
    return barcode[0].upper() if barcode else None


def barcode_site(text: str) -> str | None:
    patient = barcode_patient(text)
    return patient[5:7] if patient else None


def normal_sample(text: str) -> str | None:
    """The sample code of a TCGA barcode, if it is one of normal tissue."""
    barcode = _NORMAL_SAMPLE.match(text)
    return barcode[1] if barcode else None


def patient_key(patient_id: str) -> str:
    """Equal for one patient's ids. Case is ignored, since splitting a patient in two leaks."""
    return name_key(barcode_patient(patient_id) or patient_id)


def lookalike_key(patient_id: str) -> str:
    """Equal for ids that may be one patient's: `007`, `7` and `7.0`, or `P 01` and `P01`."""
    return as_number(_IDLE_SEPARATOR.sub("", patient_key(patient_id)))


def with_hyphens(text: str) -> str:
    """One for each run of separators."""
    return re.sub(r"[\W_]+", "-", name_key(text))


def patient_in_name(slide_id: str, patient_keys: Container[str]) -> str | None:
    """The longest of the patients' keys with which the name starts, up to the end of a word."""
    return next((start for start in _name_starts(slide_id) if start in patient_keys), None)


def match_slides(stated_ids: Iterable[str], slide_ids: Iterable[str]) -> dict[str, list[str]]:
    """The slides that each stated id names. Ids that name none are left out.

    The closest spelling wins: the id itself, then less its folder and extension, then a file's
    name less GDC's UUID. Case, spacing and typography are ignored only between an id and a slide
    that have no other match.
    """
    stated_ids, slide_ids = set(stated_ids), list(slide_ids)
    by_name = grouped(slide_ids, _composed)
    by_stem = grouped(slide_ids, _stem)
    by_barcode = grouped(slide_ids, lambda slide_id: _UUID.sub("", _stem(slide_id)))
    matches = {}
    for stated in stated_ids:
        stem = _stem(stated)
        found = by_name.get(_composed(stated)) or by_name.get(stem)
        if found := found or by_stem.get(stem) or by_barcode.get(stem):
            matches[stated] = found
    taken = {slide_id for found in matches.values() for slide_id in found}
    by_key = grouped(slide_ids, lambda slide_id: name_key(_stem(slide_id)))
    for stated in stated_ids - matches.keys():
        found = by_key.get(name_key(_stem(stated)), [])
        if len(found) == 1 and found[0] not in taken:
            matches[stated] = found
    return matches


def as_number(text: str) -> str:
    """What is left of an id once a spreadsheet or pandas has taken it for a number."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", text)
    return number[1] if number else text


def _composed(text: str) -> str:
    # macOS stores an accent in a file name as a character of its own.
    return unicodedata.normalize("NFC", text.strip())


@lru_cache(maxsize=_CACHED_IDS)
def _name_starts(slide_id: str) -> list[str]:
    name = name_key(slide_id)
    return [name[: end.start()] for end in _WORD_END.finditer(name, 1)][::-1]


@lru_cache(maxsize=_CACHED_IDS)
def _stem(text: str) -> str:
    stem, is_file_name = _EXTENSIONS.subn("", _composed(text))
    # Without an extension a slash is part of the id, as in the accession number `S21/345`.
    return re.split(r"[/\\]", stem)[-1] if is_file_name else stem
