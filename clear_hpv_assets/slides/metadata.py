"""What a slide's file states about its scan, wherever its maker writes that."""

import re

from clear_hpv_assets.slides.ome import FLUORESCENCE, MICRONS
from clear_hpv_assets.slides.settings import COARSEST_MPP, FINEST_MPP
from clear_hpv_assets.slides.slide_file import SlideFile

_VALUE = r"""["']?\s*[=:>]\s*["']?(\d*[.,]?\d+(?:e-?\d+)?)"""
_MPP = r"\b(?:mpp|microns?[ _]?per[ _]?pixel|pixelsizemicrons|scanres)[-_ ]?"
_PIXEL_SIZE = r"\b(?:resolution|pixel[ _]?size)"
_IN_MICRONS = r"\s*(?:[u\u00b5\u03bc]m|micron)"
_POWER = r"\b(?:appmag|nominalmagnification)"
_UNITS = {"centimeter": MICRONS["cm"], "inch": MICRONS["in"]}
_COARSEST_SCAN_MPP = 10
"""A coarser value may be an image editor's dots per inch."""

_LIGHT = re.compile(
    r"mirax\.GENERAL\.SLIDE_TYPE|aperio\.Dye"
    r"|dicom\.OpticalPathSequence\[0\]\.IlluminationTypeCodeSequence\[\d+\]\.CodeMeaning"
)


def stated_mpp(slide: SlideFile) -> tuple[float, float] | None:
    """Across and down: the most trustworthy value that is possible, or else an impossible one."""
    image = slide.tiff and slide.tiff.image
    sources = (
        image.mpp if image else None,
        _pair(slide.properties.get("openslide.mpp-x"), slide.properties.get("openslide.mpp-y")),
        *_from_description(slide),
        _from_tags(slide),
    )
    stated = [mpp for mpp in sources if mpp]
    possible = [mpp for mpp in stated if FINEST_MPP <= mpp[0] <= COARSEST_MPP]
    likely = [mpp for mpp in possible if mpp[0] <= _COARSEST_SCAN_MPP]
    return next(iter(likely or possible or stated), None)


def rival_mpps(slide: SlideFile) -> tuple[float, float] | None:
    """A plain TIFF's description and tags, if both are plausible. Either may predate a resizing."""
    if not slide.tiff or (slide.tiff.image and slide.tiff.image.mpp):
        return None
    described, tagged = (
        [mpp[0] for mpp in sources if mpp and FINEST_MPP <= mpp[0] <= _COARSEST_SCAN_MPP]
        for sources in (_from_description(slide), [_from_tags(slide)])
    )
    return (described[0], tagged[0]) if described and tagged else None


def objective_power(slide: SlideFile) -> float:
    """0 if none is stated."""
    stated = slide.properties.get("openslide.objective-power")
    return float(stated or _described(slide, _POWER) or 0)


def fluorescence(slide: SlideFile) -> str | None:
    """The words that show it."""
    if slide.tiff and slide.tiff.image:
        return slide.tiff.image.fluorescence
    lights = (value for key, value in slide.properties.items() if _LIGHT.fullmatch(key))
    return next(filter(FLUORESCENCE.search, lights), None)


def _pair(across: str | None, down: str | None) -> tuple[float, float] | None:
    return (float(across), float(down or across)) if across else None


def _described(slide: SlideFile, name: str, unit: str = "") -> str | None:
    found = re.search(name + _VALUE + unit, slide.description, re.IGNORECASE)
    return found[1].replace(",", ".") if found else None


def _from_description(slide: SlideFile) -> list[tuple[float, float] | None]:
    return [
        _pair(_described(slide, f"{_MPP}x?"), _described(slide, f"{_MPP}y")),
        _pair(_described(slide, _PIXEL_SIZE, _IN_MICRONS), None),
    ]


def _from_tags(slide: SlideFile) -> tuple[float, float] | None:
    if slide.tiff:
        unit = getattr(slide.tiff.page.resolutionunit, "name", "").lower()
        across, down = slide.tiff.page.resolution
    elif slide.vendor == "aperio":
        unit = slide.properties.get("tiff.ResolutionUnit", "")
        across, down = (float(slide.properties.get(f"tiff.{a}Resolution", 0)) for a in "XY")
    else:
        return None
    imagej_unit = re.match(r"ImageJ=.*^unit=(\S+)", slide.description, re.DOTALL | re.MULTILINE)
    microns = MICRONS.get(imagej_unit[1]) if imagej_unit else _UNITS.get(unit)
    if not (microns and across and down) or (across == 1 and not imagej_unit):
        return None  # 1 is what stands there when nothing is known.
    return microns / across, microns / down
