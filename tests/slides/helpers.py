"""Small slides in real formats, with tissue planted where a test wants it."""

import struct

import imagecodecs
import numpy as np
import openslide
import pydicom
import tifffile
from PIL import Image
from scipy import ndimage

from clear_hpv_assets.slides.settings import TileSettings

TILE = 64
SMALL_TILES = TileSettings(size_px=TILE)
GLASS = (242, 241, 243)
PINK = (215, 130, 180)


def tissue(height, width, colour=PINK, seed=0):
    """A grainy field of about that colour. The grain varies how much stain there is."""
    noise = np.random.default_rng(seed).normal(size=(height, width)).astype(np.float32)
    grain = ndimage.gaussian_filter(noise, 1.5)
    amount = np.clip(1 + 0.25 * grain / grain.std(), 0.1, None)[..., None]
    return (GLASS * (np.divide(colour, GLASS) ** amount)).clip(0, 255).astype(np.uint8)


def glass(rows, columns, colour=GLASS):
    noise = np.random.default_rng(1).integers(-2, 3, (rows * TILE, columns * TILE, 3))
    return (noise + colour).clip(0, 255).astype(np.uint8)


def area(rows, columns):
    """The pixels of the tiles in two ranges."""
    return np.s_[rows.start * TILE : rows.stop * TILE, columns.start * TILE : columns.stop * TILE]


def plant(rgb, rows, columns, colour=PINK):
    """Put tissue on those tiles, and return their (row, column)."""
    rgb[area(rows, columns)] = tissue(len(rows) * TILE, len(columns) * TILE, colour)
    return {(row, column) for row in rows for column in columns}


def cells(tiling):
    assert not (tiling.xy % tiling.size).any()
    return {(y // tiling.size, x // tiling.size) for x, y in tiling.xy.tolist()}


def write_svs(path, rgb, mpp=0.5, levels=(1, 4), tile=240, compression="jpeg", **options):
    description = "Aperio Image Library\nTest" + (f"|MPP = {mpp}" if mpp is not None else "")
    with tifffile.TiffWriter(path) as tiff:
        for downsample in levels:
            tiff.write(
                np.asarray(Image.fromarray(rgb).reduce(downsample)),
                tile=(tile, tile),
                photometric="rgb",
                compression=compression,
                description=description,
                metadata=None,
                **options,
            )
    return path


def write_repeated(path, tile, rows, columns, mpp=0.5):
    """A large slide with no pyramid, all of one stored tile, which takes no time to encode."""
    edge = len(tile)
    jpeg = imagecodecs.jpeg8_encode(tile, level=70, subsampling="420")
    tifffile.imwrite(
        path,
        (jpeg for _ in range(rows * columns)),
        shape=(rows * edge, columns * edge, 3),
        dtype=np.uint8,
        tile=(edge, edge),
        photometric="ycbcr",
        compression="jpeg",
        description=f"Aperio Image Library\nTest|MPP = {mpp}",
        metadata=None,
    )
    return path


def write_mrxs(path, rgb, rows, columns, edge=96):
    """A MIRAX slide of which only those camera fields were scanned. The rest is transparent."""
    across, down = rgb.shape[1] // edge, rgb.shape[0] // edge
    folder = path.with_suffix("")
    folder.mkdir(parents=True)
    path.write_bytes(b"preview")
    data, records = b"", b""
    for row in rows:
        for column in columns:
            field = rgb[row * edge :, column * edge :][:edge, :edge].copy()
            jpeg = imagecodecs.jpeg8_encode(field, level=90)
            records += struct.pack("<4i", row * across + column, len(data), len(jpeg), 0)
            data += jpeg
    (folder / "Data0000.dat").write_bytes(data)
    # After 8 bytes of version and id: two roots, the level's pointer, an empty page, the page.
    pointers = struct.pack("<7i", 16, 0, 20, 0, 28, len(records) // 16, 0)
    (folder / "Index.dat").write_bytes(b"01.02abc" + pointers + records)
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_ID=abc\nIMAGENUMBER_X={across}\nIMAGENUMBER_Y={down}\n"
        "OBJECTIVE_MAGNIFICATION=20\nCameraImageDivisionsPerSide=1\n"
        "[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=0\nINDEXFILE=Index.dat\n"
        "HIER_0_NAME=Slide zoom level\nHIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=LEVEL\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n"
        "[LEVEL]\nIMAGE_CONCAT_FACTOR=0\nOVERLAP_X=0\nOVERLAP_Y=0\nIMAGE_FORMAT=JPEG\n"
        "MICROMETER_PER_PIXEL_X=0.5\nMICROMETER_PER_PIXEL_Y=0.5\nIMAGE_FILL_COLOR_BGR=0\n"
        f"DIGITIZER_WIDTH={edge}\nDIGITIZER_HEIGHT={edge}\n"
    )
    return path


def write_dicom(folder, rgb, stem="level", series="1.2.3", levels=(1, 2), edge=64):
    """A whole-slide series at 0.5 microns per pixel, one file a level."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for downsample in levels:
        level = np.asarray(Image.fromarray(rgb).reduce(downsample))
        height, width = level.shape[:2]
        frames = level.reshape(height // edge, edge, width // edge, edge, 3).swapaxes(1, 2)
        measures, shared, dataset = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        measures.PixelSpacing = [0.0005 * downsample] * 2
        shared.PixelMeasuresSequence = [measures]
        dataset.update(
            {
                "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
                "SOPInstanceUID": f"{series}.{downsample}",
                "SeriesInstanceUID": series,
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "SharedFunctionalGroupsSequence": [shared],
                "TotalPixelMatrixColumns": width,
                "TotalPixelMatrixRows": height,
                "TotalPixelMatrixFocalPlanes": 1,
            }
        )
        dataset.set_pixel_data(
            frames.reshape(-1, edge, edge, 3), "RGB", 8, generate_instance_uid=False
        )
        paths.append(folder / f"{stem}{downsample}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def reference_tiles(path, xy, size, out_px, resample=Image.Resampling.BILINEAR):
    """OpenSlide's level 0 on white, resized by Pillow."""
    tiles = []
    with openslide.OpenSlide(path) as slide:
        for corner in xy.tolist():
            region = slide.read_region(corner, 0, (size, size))
            on_white = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region)
            tiles.append(on_white.convert("RGB").resize((out_px, out_px), resample))
    return np.stack(tiles)


def difference(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(np.int16) - theirs)
