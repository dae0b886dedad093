"""Find the slides in a folder, each with all the files that it is made of."""

import configparser
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.sources import Source, list_folder, walk

EXTENSIONS = (
    *(".svs", ".tif", ".tiff", ".btf", ".ndpi", ".mrxs", ".dcm"),
    *(".avs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide"),
    *(".qptiff", ".tf2", ".tf8", ".ptif", ".ptiff", ".dicom"),
)
_WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SIDE_PICTURE = re.compile(
    r"(slide)?[ _-]?(label|macro|overview|preview|thumb(nail)?)[ _-]?(image)?", re.IGNORECASE
)
_SCANNERS_NUMBER = re.compile(r"[\d_-]+")


def find_slides(folder: Path) -> list[Source]:
    """Every slide under `folder`, sorted by id. Slides that share an id are one, with a problem."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Set `slides` to the folder of slide files.")
    by_id = defaultdict(list)
    for files in walk(folder, EXTENSIONS, _is_mirax_data):
        for source in _sources(_slides_among(files), top=folder):
            by_id[source.slide_id].append(source)
    if not by_id:
        raise UserError(
            f"{folder} holds no slides. Set `slides` to a folder with files that end in "
            f"{', '.join(EXTENSIONS)}."
        )
    return [_merge(by_id[slide_id]) for slide_id in sorted(by_id)]


def slide_source(path: Path) -> Source:
    """The slide that the file `path` is, or is a part of."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a slide.")
    if _is_dicom(path):
        neighbours = {path, *_slides_among(list_folder(path.parent)[0])}
        for source in _sources(sorted(neighbours), top=path.parent):
            if path in source.files:
                return source
    return _source(path)


def _slides_among(files: list[Path]) -> list[Path]:
    return [file for file in files if file.name.lower().endswith(EXTENSIONS)]


def _is_mirax_data(folder: Path, beside: list[Path]) -> bool:
    return any(file.stem == folder.name and file.suffix.lower() == ".mrxs" for file in beside)


def _is_dicom(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".dicom")


def _sources(files: list[Path], top: Path) -> Iterator[Source]:
    """The slides among the slide files of one folder, which is `top` or lies under it."""
    series, others = defaultdict(list), []
    for file in files:
        kind, uid = _class_and_series(file) if _is_dicom(file) else (None, None)
        if kind not in (None, _WHOLE_SLIDE_CLASS):
            continue  # an annotation, a report or a segmentation
        if uid:
            series[uid].append(file)
            continue
        yield _source(file)
        is_damaged_part = _is_dicom(file) and file.parent != top
        if not (is_damaged_part or _SIDE_PICTURE.fullmatch(file.stem)):
            others.append(file)
    for members in series.values():
        largest = max(members, key=lambda member: member.stat().st_size)
        folder = Path(os.path.normpath(largest.absolute())).parent
        # Scanners call the files of every series 1_0.dcm or the like, and name only the folder.
        may_own_folder = len(series) == 1 and len(members) > 1
        slide_id, problem = folder.name if may_own_folder and not others else largest.stem, None
        is_numbered = largest.parent != top and _SCANNERS_NUMBER.fullmatch(largest.stem)
        if may_own_folder and others and is_numbered:
            problem = (
                f"The DICOM series in {folder} lies beside {listing(f.name for f in others)}, so "
                f"its id could be {folder.name!r} or {slide_id!r}. Give it a folder of its own, "
                "named with its id."
            )
        yield Source(slide_id, largest, tuple(members), problem)


def _class_and_series(path: Path) -> tuple[str | None, str | None]:
    """None for an unreadable file, which then fails as a slide of its own when it is opened."""
    with suppress(OSError):
        return _read_class_and_series(path, path.stat().st_ctime_ns, path.stat().st_mtime_ns)
    return None, None


@lru_cache(2**16)  # Each opening of a DICOM slide asks about all the files beside it.
def _read_class_and_series(path: Path, *changed_at: int) -> tuple[str | None, str | None]:
    from pydicom.filereader import read_partial  # slow to import, and most folders have no DICOM

    series_tag = 0x0020000E
    try:
        with path.open("rb") as file:
            header = read_partial(file, stop_when=lambda tag, vr, length: tag > series_tag)
        return header.file_meta.get("MediaStorageSOPClassUID"), header.get("SeriesInstanceUID")
    except OSError:
        raise  # It may pass, so it is not remembered.
    except Exception:  # noqa: BLE001 (pydicom has no one error for a damaged file)
        return None, None


def _source(path: Path) -> Source:
    files = [path]
    if path.suffix.lower() == ".mrxs":
        data = path.with_suffix("")
        files += [data / "Slidedat.ini", *sorted(data.glob("[!.]*.[dD][aA][tT]"))]
    elif path.suffix.lower() in (".vms", ".vmu"):
        files += _hamamatsu_files(path)
    present = tuple(file for file in files if file.is_file())
    missing = [file for file in files if file not in present]
    problem = f"{listing(missing)} is missing. Copy the slide again, with all of its files."
    return Source(path.stem, path, present or (path,), problem if missing else None)


def _hamamatsu_files(path: Path) -> list[Path]:
    """The image files that a VMS or VMU index names."""
    index = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        index.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        return []  # opening the slide reports it
    return [
        path.parent / name
        for section in index.values()
        for key, name in section.items()
        if key.startswith(("imagefile", "mapfile"))
    ]


def _merge(sources: list[Source]) -> Source:
    first = sources[0]
    if len(sources) == 1:
        return first
    problem = (
        f"{len(sources)} slides have the id {first.slide_id!r}: "
        f"{listing(source.path for source in sources)}. Rename or remove all but one."
    )
    return Source(first.slide_id, first.path, first.files, problem)
