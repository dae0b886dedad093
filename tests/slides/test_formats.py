"""Other programs' files: each gives the picture that was written, or is refused for its cause."""

from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000, JPEGBaseline8Bit, JPEGLSLossless

from clear_hpv_assets.engine.slide import TilesRecord, bag_output
from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.features.settings import Encoder
from clear_hpv_assets.slides.finding import find_slides
from clear_hpv_assets.slides.opening import corrected_up_to_px, describe, open_slide, tile_size
from clear_hpv_assets.slides.overview import read_area, read_overview, reduce_area
from clear_hpv_assets.slides.padding import padded_downsamples
from clear_hpv_assets.slides.reader import read_tiles
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.slides.tiling import tile_slide
from clear_hpv_assets.store.layout import Layout
from tests.slides.helpers import difference, glass, plant, tissue, write_dicom, write_svs

RGB = glass(5, 7)
plant(RGB, range(1, 4), range(2, 6))
PLANES = RGB.transpose(2, 0, 1)
HALF_MICRON = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
GREY_CHANNELS = {"photometric": "minisblack", "metadata": {"axes": "CYX", **HALF_MICRON}}


def reduced(rgb, factor):
    return np.asarray(Image.fromarray(rgb).reduce(factor))


def write_pyramid(path, arrange=lambda rgb: rgb, **options):
    """With its second level in a SubIFD, as Bio-Formats and QuPath write it."""
    options = {"tile": (96, 96), "photometric": "rgb", "metadata": HALF_MICRON} | options
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(arrange(RGB), subifds=1, **options)
        tiff.write(arrange(reduced(RGB, 2)), subfiletype=1, **options)
    return path


def write_tiled(path, pixels=RGB, **options):
    tifffile.imwrite(path, pixels, tile=(96, 96), **options)
    return path


def tile_at(path, x, y, size, out_px):
    return next(read_tiles(path, np.array([[x, y]]), size, out_px))[0]


def planar(rgb):
    return rgb.transpose(2, 0, 1)


LAYOUTS = {
    "jpeg": ({"compression": "jpeg"}, 3),
    "jpeg 2000": ({"compression": "jpeg2000"}, 0),
    "jpeg xl": ({"compression": "jpegxl"}, 0),
    "jpeg xr": ({"compression": "jpegxr"}, 0),
    "webp": ({"compression": "webp", "compressionargs": {"lossless": True}}, 0),
    "png": ({"compression": "png"}, 0),
    "strips": ({"tile": None, "rowsperstrip": 50, "compression": "lzw"}, 0),
    "planar": ({"arrange": planar, "planarconfig": "separate"}, 0),
    "planar jpeg": ({"arrange": planar, "planarconfig": "separate", "compression": "jpeg"}, 3),
    "a page a colour": ({"arrange": planar, **GREY_CHANNELS}, 0),
    "blue first": (
        {
            "arrange": lambda rgb: planar(rgb)[::-1],
            "photometric": "minisblack",
            "metadata": {"axes": "CYX", "Channel": {"Name": ["B", "G", "R"]}, **HALF_MICRON},
        },
        0,
    ),
    "focal planes": (
        {
            "arrange": lambda rgb: np.stack([planar(rgb), 0 * planar(rgb)], axis=1),
            "photometric": "minisblack",
            "metadata": {"axes": "CZYX", **HALF_MICRON},
        },
        0,
    ),
    "8 bits in 16": ({"arrange": np.uint16}, 0),
    "12 bits in 16": ({"arrange": lambda rgb: np.uint16(rgb) * 16}, 0),
    "12-bit jpeg": (
        {"arrange": lambda rgb: np.uint16(rgb) * 16, "compression": "jpeg", "bitspersample": 12},
        3,
    ),
    "16 bits": ({"arrange": lambda rgb: np.uint16(rgb) * 257}, 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tiff_gives_the_picture_that_was_written(tmp_path, layout):
    options, loss = LAYOUTS[layout]
    path = write_pyramid(tmp_path / "s.ome.tif", **options)
    assert describe(path, TileSettings()).mpp == 0.5
    over_the_edge = tile_at(path, 200, 70, 256, 256)
    assert difference(over_the_edge[:250, :248], RGB[70:, 200:]).mean() <= loss
    assert (over_the_edge[250:] == 255).all()
    assert difference(read_area(path, 0, 0, 448, 320, 224), reduced(RGB, 2)).mean() <= 1.5 * loss


def test_transparent_parts_are_white(tmp_path):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    picture = read_overview(write_tiled(tmp_path / "s.tif", rgba, compression="png"))
    assert (picture[:100] == 255).all()
    assert np.array_equal(picture[100:], RGB[100:])


def test_threads_share_one_open_tiff(tmp_path):
    path = write_pyramid(tmp_path / "s.ome.tif", planar, compression="zlib", **GREY_CHANNELS)
    with open_slide(path) as slide, ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda x: reduce_area(slide, x, 0, 32, 320, 320), range(0, 448, 32))
        assert np.array_equal(np.hstack(list(parts)), RGB)


def test_levels_that_openslide_does_not_see_serve_pictures_but_not_tiles(tmp_path):
    path = tmp_path / "s.ome.tif"
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB, subifds=1, tile=(96, 96))
        tiff.write(np.full((160, 224, 3), 200, np.uint8), subfiletype=1, tile=(96, 96))
    assert (read_area(path, 0, 0, 448, 320, 224) == 200).all()
    assert tile_at(path, 128, 64, 128, 64).std() > 20
    assert corrected_up_to_px(path, 128) == 0


@pytest.mark.parametrize("compression", ["jpeg", "png"])
def test_damage_in_what_tifffile_decodes_is_an_error(tmp_path, compression):
    path = write_pyramid(tmp_path / "s.ome.tif", planar, compression=compression, **GREY_CHANNELS)
    whole = path.read_bytes()
    with tifffile.TiffFile(path) as tiff:
        start, count = tiff.pages[1].dataoffsets[7], tiff.pages[1].databytecounts[7]
    path.write_bytes(
        whole[: start + count // 2].ljust(start + count, b"\0") + whole[start + count :]
    )
    with pytest.raises(SlideError, match=r"damaged \(level 0 at x=192, y=96"):
        read_overview(path)
    for length in range(len(whole) // 8, len(whole), len(whole) // 8):
        path.write_bytes(whole[:length])
        with pytest.raises(SlideError, match="truncated"):
            describe(path, TileSettings())


NANOMETRES = {f"PhysicalSize{axis}{k}": v for axis in "XY" for k, v in (("", 250), ("Unit", "nm"))}
STATEMENTS = {
    "ome": {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}},
    "ome, in nm, over a printer's dpi": {
        "ome": True,
        "metadata": NANOMETRES,
        "resolution": (1200, 1200),
    },
    "motic": {"description": "Motic V1.0.0|AppMag = 40|MPP = 0.250000"},
    "decimal comma": {"description": "KFBIO|MPP=0,25", "resolution": (1200, 1200)},
    "with a unit": {"description": "Scanner = X\nResolution = 0.25 um"},
    "json": {"metadata": {"mpp": 0.25}},
    "imagej": {"description": "ImageJ=1.54\nunit=micron\n", "resolution": (4, 4)},
    "aperio with tags alone": {
        "description": "Aperio Image Library\nTest",
        "resolution": (40_000, 40_000),
        "resolutionunit": "centimeter",
    },
}


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_stated_resolution_is_found_and_never_overridden(tmp_path, statement):
    path = write_tiled(tmp_path / "s.tif", **{"metadata": None} | STATEMENTS[statement])
    assert describe(path, TileSettings(assume_mpp=0.5)).mpp == pytest.approx(0.25)


def test_ome_xml_left_over_from_a_larger_picture_states_nothing(tmp_path):
    xml = tifffile.tiffcomment(write_pyramid(tmp_path / "whole.ome.tif"))
    path = write_tiled(tmp_path / "s.tif", reduced(RGB, 2), description=xml.encode(), metadata=None)
    with pytest.raises(SlideError, match="states no resolution"):
        describe(path, TileSettings())


def test_a_halved_40x_scan_is_fine_enough(tmp_path):
    info = describe(write_svs(tmp_path / "s.svs", RGB, 0.526), TileSettings())
    assert tile_size(info, TileSettings()) == 243


@pytest.mark.parametrize(
    ("pixels", "channel", "evidence"),
    [
        (PLANES, {"Name": ["DAPI", "CD3", "CD8"]}, r"fluorescence \(DAPI\)"),
        (PLANES, {"IlluminationType": ["Epifluorescence"] * 3}, "Epifluorescence"),
        (RGB, {"ContrastMethod": "Fluorescence"}, "says fluorescence"),
        (np.concatenate([PLANES, PLANES]), {}, "6 grey channels"),
        (PLANES[:1], {}, "one grey channel"),
    ],
)
def test_fluorescence_is_refused_by_its_metadata(tmp_path, pixels, channel, evidence):
    axes, photometric = ("YXS", "rgb") if pixels is RGB else ("CYX", "minisblack")
    metadata = {"axes": axes, "Channel": channel, **HALF_MICRON}
    path = write_tiled(tmp_path / "s.ome.tif", pixels, photometric=photometric, metadata=metadata)
    with pytest.raises(SlideError, match=f"not a brightfield scan.*{evidence}"):
        describe(path, TileSettings())


def test_a_label_is_passed_over_but_a_second_region_is_not(tmp_path):
    def write(name):
        with tifffile.TiffWriter(tmp_path / "s.ome.tif") as tiff:
            tiff.write(RGB[:100, :100], tile=(96, 96), metadata={"Name": name, **HALF_MICRON})
            tiff.write(RGB, tile=(96, 96), metadata=HALF_MICRON)
        return tmp_path / "s.ome.tif"

    assert np.array_equal(read_overview(write("label image")), RGB)
    with pytest.raises(SlideError, match=r"2 scanned regions.*-series"):
        read_overview(write("region 2"))


def write_pictures(path, ome, *pictures):
    """Each is its name, width, height and microns per pixel, and then any options."""
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        for name, width, height, mpp, *options in pictures:
            sizes = dict.fromkeys(HALF_MICRON, mpp) if mpp else {}
            named = {"metadata": {"Name": name, **sizes} if ome else None}
            named |= {} if ome else {"description": name}
            tiff.write(RGB[:height, :width], **{"tile": (32, 32), **named, **dict(options)})
    return path


@pytest.mark.parametrize(
    ("ome", "first", "second"),
    [
        (True, ("a", 448, 320, 0.5), ("macrophages", 300, 300, 0.5)),
        (True, ("label-free #1", 448, 320, 0.5), ("label-free #2", 300, 300, 0.5)),
        (True, ("a", 448, 320, 0.5), ("b", 300, 300, 0.5000012)),
        (True, ("a", 448, 320, 0.25), ("b", 150, 200, 0.5)),
        (True, ("a", 448, 320, None), ("b", 300, 300, None)),
        (True, ("a", 150, 320, 0.5), ("b", 400, 100, 0.5)),
        (False, ("a", 448, 320, None), ("b", 300, 300, None)),
    ],
)
def test_a_second_region_is_refused(tmp_path, ome, first, second):
    with pytest.raises(SlideError, match="2 scanned regions"):
        read_overview(write_pictures(tmp_path / "s.tif", ome, first, second))


@pytest.mark.parametrize(("ome", "mpp"), [(True, 0.5), (True, None), (False, None)])
def test_side_pictures_and_levels_are_no_regions(tmp_path, ome, mpp):
    path = write_pictures(
        tmp_path / "s.tif",
        ome,
        ("macro study", 448, 320, mpp),
        ("macro image", 300, 100, mpp),
        ("SlideLabel", 100, 101, mpp),
        ("Thumbnail_1", 90, 70, mpp),
        ("in strips", 200, 90, None, ("tile", None)),
        ("a level", 90, 64, mpp and 2.5),
        ("a padded level", 128, 96, mpp and 2),
    )
    with open_slide(path) as slide:
        assert slide.dimensions == (448, 320)


def test_a_description_and_tags_must_agree_on_the_resolution(tmp_path):
    def write(mpp):
        tags = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
        return write_tiled(tmp_path / "s.tif", description=f"MPP = {mpp}", metadata=None, **tags)

    assert describe(write(0.499), TileSettings()).mpp == 0.5
    with pytest.raises(SlideError, match=r"0\.25 microns .* description, and 0\.5 in"):
        describe(write(0.25), TileSettings())


def test_overshoot_does_not_darken_a_12_bit_slide(tmp_path):
    samples = np.uint16(RGB) * 16
    samples[::32, ::32] = 4600
    picture = read_overview(write_tiled(tmp_path / "s.tif", samples))
    assert np.array_equal(picture[1::2], RGB[1::2])
    assert (picture[::32, ::32] == 255).all()


@pytest.mark.parametrize("spacing", [0.000253, 0.000263, 0.0002431])
@pytest.mark.parametrize("factors", [(1, 2, 4, 8, 16, 32), (1, 4, 64)])
def test_a_rounded_spacing_is_not_taken_for_padding(spacing, factors):
    sizes = [(100_000 // factor, 80_000 // factor) for factor in factors]
    spacings = {size: round(spacing * f, 5) for size, f in zip(sizes, factors, strict=True)}
    assert padded_downsamples(sizes, [(256, 256)] * len(sizes), spacings) == {}


def test_a_padded_level_with_a_rounded_spacing_has_its_whole_step():
    spacings = {(100_000, 80_000): 0.00025, (50_176, 40_192): 0.00051}
    assert padded_downsamples(list(spacings), [(256, 256)] * 2, spacings) == {1: 2}


def write_bif(path, overlap):
    def xmp(text):
        return {"extratags": [(700, 1, len(text), text.encode())], "metadata": None}

    joint = f'Direction="LEFT" Tile1="1" Tile2="2" OverlapX="{overlap}" OverlapY="0"'
    stitching = (
        '<EncodeInfo><SlideStitchInfo><ImageInfo AOIScanned="1" Width="96" Height="96" '
        f'NumRows="4" NumCols="5" Pos-X="0" Pos-Y="0"><TileJointInfo {joint} Confidence="100"/>'
        '</ImageInfo></SlideStitchInfo><AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin>'
        "</EncodeInfo>"
    )
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB[:64, :64], description="Label Image", **xmp('<iScan ScanRes="0.465"/>'))
        tiff.write(RGB, tile=(96, 96), description="level=0 mag=20", **xmp(stitching))
    return path


def test_a_ventana_variant_is_read_unless_it_needs_stitching(tmp_path):
    path = write_bif(tmp_path / "s.bif", 0)
    assert describe(path, TileSettings()).mpp == 0.465
    assert np.array_equal(read_overview(path), RGB)
    with pytest.raises(SlideError, match=r"unsupported variant.*LEFT.*bfconvert"):
        read_overview(write_bif(path, 12))


def test_a_codec_that_nothing_decodes_is_unsupported(tmp_path):
    path = write_tiled(tmp_path / "s.tif")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(34661)
    with pytest.raises(SlideError, match=r"unsupported variant.*JBIG.*bfconvert"):
        read_overview(path)


def ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def rewrite_dicom(path, syntax, tag, encode):
    dataset = pydicom.dcmread(path)
    dataset.PixelData = encapsulate([encode(frame) for frame in dataset.pixel_array])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation = syntax, tag
    dataset.save_as(path)
    return path


def jpeg(frame, space="ycbcr"):
    return imagecodecs.jpeg8_encode(frame, 95, outcolorspace=space, subsampling="444")


def jpeg_2000(frame, mct=False):
    return imagecodecs.jpeg2k_encode(frame, codecformat="j2k", mct=mct)


@pytest.mark.parametrize("rgb", [RGB, tissue(320, 448)], ids=["with glass", "all tissue"])
@pytest.mark.parametrize(
    ("syntax", "tag", "encode", "is_wrong"),
    [
        (JPEG2000, "YBR_ICT", lambda frame: jpeg_2000(frame, mct=True), False),
        (JPEG2000, "YBR_ICT", jpeg_2000, False),
        (JPEG2000, "YBR_ICT", lambda frame: jpeg_2000(ycbcr(frame)), True),
        (JPEG2000, "RGB", lambda frame: jpeg_2000(ycbcr(frame)), True),
        (JPEGBaseline8Bit, "YBR_FULL_422", jpeg, False),
        (JPEGBaseline8Bit, "RGB", lambda frame: jpeg(frame, "rgb"), False),
        (JPEGBaseline8Bit, "RGB", jpeg, True),
    ],
)
def test_dicom_has_its_colours_whatever_its_tag(tmp_path, rgb, syntax, tag, encode, is_wrong):
    path = rewrite_dicom(write_dicom(tmp_path, rgb, levels=(1,))[0], syntax, tag, encode)
    describe(path, TileSettings())
    assert difference(read_overview(path), rgb).mean() < 2.5
    assert (corrected_up_to_px(path, 64) >= 224) == is_wrong


def test_each_dicom_level_has_its_own_colour_space(tmp_path):
    path, coarse = write_dicom(tmp_path, RGB[:256, :384])
    rewrite_dicom(coarse, JPEGBaseline8Bit, "RGB", jpeg)
    assert np.array_equal(read_overview(path), RGB[:256, :384])
    assert difference(read_area(path, 0, 0, 384, 256, 192), reduced(RGB[:256, :384], 2)).mean() < 2


@pytest.mark.parametrize("colour", [(215, 130, 180), (205, 165, 120), (200, 110, 120)])
def test_an_even_warm_colour_is_not_taken_for_ycbcr(tmp_path, colour):
    rgb = glass(5, 7, colour)
    assert np.array_equal(read_overview(write_tiled(tmp_path / "s.tif", rgb)), rgb)


@pytest.mark.parametrize("is_marked", [True, False])
def test_rgb_that_dicom_calls_ycbcr_is_refused_with_a_remedy_that_works(tmp_path, is_marked):
    def encode(frame):
        if is_marked:
            return jpeg(frame, "rgb")
        return imagecodecs.jpeg8_encode(frame, 95, colorspace="ycbcr", subsampling="444")

    rgb = tissue(320, 448) if is_marked else RGB
    path = write_dicom(tmp_path, rgb, levels=(1,))[0]
    rewrite_dicom(path, JPEGBaseline8Bit, "YBR_FULL_422", encode)
    with pytest.raises(SlideError, match=r"colour tag.*PhotometricInterpretation=RGB"):
        describe(path, TileSettings())
    dataset = pydicom.dcmread(path)
    dataset.PhotometricInterpretation = "RGB"
    dataset.save_as(path)
    assert difference(read_overview(path), rgb).mean() < 2.5


def test_dicom_variants_are_refused_for_their_cause(tmp_path):
    (path,) = write_dicom(tmp_path, RGB, levels=(1,))
    dataset, optics, light = pydicom.dcmread(path), pydicom.Dataset(), pydicom.Dataset()
    rewrite_dicom(path, JPEGLSLossless, "RGB", imagecodecs.jpegls_encode)
    with pytest.raises(SlideError, match=r"unsupported variant.*transfer syntax.*bfconvert"):
        describe(path, TileSettings())
    light.CodeMeaning = "Epifluorescence illumination"
    optics.IlluminationTypeCodeSequence, dataset.OpticalPathSequence = [light], [optics]
    dataset.save_as(path)
    with pytest.raises(SlideError, match=r"not a brightfield.*Epifluorescence"):
        describe(path, TileSettings())
    dataset.set_pixel_data(dataset.pixel_array[..., 0].copy(), "MONOCHROME2", 8)
    dataset.save_as(path)
    with pytest.raises(SlideError, match=r"not a brightfield.*grey"):
        describe(path, TileSettings())


@pytest.mark.parametrize("series", ["1.2.3", "1.2.4"])
def test_an_annotation_object_is_no_slide_and_renames_none(tmp_path, series):
    levels = write_dicom(tmp_path / "case", RGB[:256, :256])
    note = pydicom.Dataset()
    note.SOPClassUID = pydicom.uid.MicroscopyBulkSimpleAnnotationsStorage
    note.SOPInstanceUID, note.SeriesInstanceUID = "1.2.9", series
    note.save_as(tmp_path / "case/notes.dcm", implicit_vr=True, enforce_file_format=True)
    assert [(s.slide_id, list(s.files)) for s in find_slides(tmp_path)] == [("case", levels)]


@pytest.mark.parametrize("suffix", [".qptiff", ".tf2", ".tf8", ".ptif", ".ome.btf", ".dicom"])
def test_other_extensions_are_found_and_read(tmp_path, suffix):
    is_dicom = suffix == ".dicom"
    path = write_dicom(tmp_path, RGB, levels=(1,))[0] if is_dicom else write_tiled(tmp_path / "s")
    path.rename(tmp_path / f"s{suffix}")
    (source,) = find_slides(tmp_path)
    assert np.array_equal(read_overview(source.path), RGB)


def padded(rgb, edge=64):
    return np.pad(rgb, [(0, -rgb.shape[0] % edge), (0, -rgb.shape[1] % edge), (0, 0)])


def write_padded_dicom(folder):
    """Its levels are 3 times smaller, which only their spacing tells."""
    (path,) = write_dicom(folder, RGB, levels=(1,))
    (coarse,) = write_dicom(folder, padded(reduced(RGB, 3)), "coarse", levels=(1,))
    dataset = pydicom.dcmread(coarse)
    dataset.SOPInstanceUID = "1.2.3.3"
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [0.001501] * 2
    dataset.save_as(coarse)
    return path, 3


def write_padded_tiff(folder):
    with tifffile.TiffWriter(folder / "s.tif") as tiff:
        for factor in (1, 2, 4):
            options = {"tile": (64, 64), "subfiletype": int(factor > 1), "metadata": None}
            tiff.write(padded(reduced(RGB, factor)), compression="jpeg", **options)
    return folder / "s.tif", 4


@pytest.mark.parametrize("write", [write_padded_dicom, write_padded_tiff])
def test_padded_levels_show_each_place_where_it_is(tmp_path, write):
    path, factor = write(tmp_path)
    tile = tile_at(path, 252, 132, 96, 96 // factor)
    assert difference(tile, reduced(RGB[132:228, 252:348], factor)).mean() < 4
    assert tile_at(path, 396, 276, 96, 96 // factor).min() > 200  # The padding is black.
    assert corrected_up_to_px(path, 96) >= 96 // factor
    assert corrected_up_to_px(path, 96) < 96


def test_corrupt_parents_of_an_empty_aperio_tile_are_redrawn(tmp_path):
    rgb = RGB[:256, :256]
    path = write_svs(tmp_path / "s.svs", rgb, levels=(1, 2, 4), tile=64)
    assert corrected_up_to_px(path, 256) == 0
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for parent in tiff.pages[1:]:
            tiff.filehandle.seek(parent.dataoffsets[0])
            tiff.filehandle.write(bytes(parent.databytecounts[0]))
        tiff.pages[0].tags["TileByteCounts"].overwrite([0, *tiff.pages[0].databytecounts[1:]])
    for factor in (2, 4):
        picture = read_area(path, 0, 0, 256, 256, 256 // factor)
        assert difference(picture, reduced(rgb, factor))[64 // factor :].mean() < 4
    assert 128 <= corrected_up_to_px(path, 256) < 224


def test_only_embeddings_of_corrected_pixels_are_made_again(tmp_path):
    encoder = Encoder(architecture="any", name="any", width=1, weights_sha256="0")
    records = (TilesRecord(grid="1", corrected_up_to_px=px) for px in (0, 134.4, 268.8))
    stored, other_level, this_level = (bag_output(Layout(tmp_path), r, encoder) for r in records)
    assert stored == other_level != this_level


@pytest.mark.slow
def test_the_files_of_public_bug_reports(real_data):
    sources = {source.slide_id: source.path for source in find_slides(real_data / "awkward")}
    assert not {"1_0", "ann"} & sources.keys()

    def tiled(name):
        return tile_slide(sources[name], TileSettings())

    assert (tiled("motic").size, tiled("xml-only.ome").size) == (497, 512)
    corners = {(x, y) for x in (9216, 9728) for y in (4096, 4608)}
    assert set(map(tuple, tiled("padded-levels").xy.tolist())) == corners
    control = tiled("colours-control")
    for tiling in map(tiled, ("colours-jpeg2000", "colours-tagged-rgb")):
        assert np.array_equal(tiling.xy, control.xy)
        assert difference(tiling.overview, control.overview).mean() < 8
    for name in ("CASE1", "planes.ome", "twelve-bit", "jpeg2000", "left"):
        red, green, blue = read_overview(sources[name]).mean(axis=(0, 1))
        assert min(red, blue) > green + 20 > 100
