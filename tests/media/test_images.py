import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from jaxmt.media import images
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.arrays import GridReader, ImageReader

INK = np.kron([[1, 0, 0], [1, 1, 0]], np.ones((8, 8)))
PAGE = Image.fromarray((255 * (1 - INK)).astype(np.uint8))


def turned():
    """As a phone stores it: on its side, with a tag that says so."""
    image = PAGE.transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6
    return image


SAVED = {
    "bits.png": PAGE.convert("1"),
    "palette.png": PAGE.convert("P"),
    "deep.png": Image.fromarray((65535 * (1 - INK) + 200 * INK).astype(np.uint16)),
    "wide.tiff": PAGE.convert("I"),
    "float.tiff": Image.fromarray((1 - INK).astype(np.float32)),
    "clear.png": Image.fromarray(np.dstack([0 * INK] * 3 + [255 * INK]).astype(np.uint8)),
    "large.png": PAGE.resize((240, 160), Image.Resampling.NEAREST),
    "print.jpg": PAGE.convert("CMYK"),
    "phone.JPEG": turned(),
}


@pytest.mark.parametrize("name", SAVED)
def test_an_image_is_the_same_ink_however_it_was_saved(tmp_path, name):
    SAVED[name].save(tmp_path / name, exif=SAVED[name].getexif())
    for colour in False, True:
        found = images.read(str(tmp_path / name), 16, 99, colour)
        expected = np.dstack([INK] * (3 if colour else 1))
        assert_allclose(found, expected, atol=0.16 if name == "large.png" else 0.02)


# An orientation of 6, and a resolution that is text where it should be a number.
ODD = b"II*\0\x08\0\0\0\2\0" + struct.pack("<HHIIHHI4sI", 274, 3, 1, 6, 282, 2, 3, b"72", 0)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("exif", [b"garbagegarbage", b"II*\0", ODD])
def test_damaged_metadata_does_not_hide_the_pixels(tmp_path, suffix, exif):
    (turned() if exif == ODD else PAGE).save(tmp_path / f"x.{suffix}", exif=b"Exif\0\0" + exif)
    found = images.read(str(tmp_path / f"x.{suffix}"), 16, 99, False)
    assert_allclose(found[..., 0], INK, atol=0.02)


def test_a_wide_image_keeps_its_shape_between_margins(tmp_path):
    Image.new("L", (100, 10)).save(tmp_path / "bar.png")
    found = images.read(str(tmp_path / "bar.png"), 8, 20, False)[..., 0]
    assert found.tolist() == [[float(row in (3, 4))] * 20 for row in range(8)]


def test_a_damaged_or_huge_image_is_named(tmp_path, monkeypatch):
    PAGE.save(tmp_path / "huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "huge.png").read_bytes()[:45])
    (tmp_path / "text.png").write_text("words")
    for name in "cut.png", "text.png", "huge.png":
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 150 if name == "huge.png" else 999)
        with pytest.raises(InputError, match=f"cannot read .*{name} as an image"):
            images.read(str(tmp_path / name), 16, 99, True)


def test_a_grids_cells_go_down_each_column(tmp_path):
    np.save(tmp_path / "grid.npy", np.asfortranarray(np.arange(6).reshape(2, 3, 1)))
    cells = GridReader(2, 1).array(str(tmp_path / "grid.npy"))
    assert cells[:, 1].copy().view(np.float32).tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros(4), "not numbers of shape"),
        (np.full((2, 2, 1), 1e300), "not finite"),
        (np.zeros((3, 2, 1)), "grids of 2 rows and 1 channels"),
        (np.array([{}]), "cannot read"),
    ],
)
def test_a_grid_that_cannot_be_used_is_named(tmp_path, content, message):
    np.save(tmp_path / "bad.npy", content)
    with pytest.raises(InputError, match=message) as caught:
        GridReader(2, 1).array(str(tmp_path / "bad.npy"))
    assert "bad.npy" in str(caught.value)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("corner", [(0, 0), (301, 77), (576, 784)])
def test_cropping_finds_the_ink_anywhere_on_a_page(tmp_path, corner, colour):
    page = Image.new("RGBA", (600, 800))  # clear, as im2latex's pages are
    page.putpixel((5, 400), (240, 240, 240, 255))  # a speck that is too pale to be ink
    page.paste(SAVED["clear.png"], corner)
    page.save(tmp_path / "page.png")
    found = images.read(str(tmp_path / "page.png"), 32, 99, colour, crop=True)
    assert_allclose(found[..., 0], np.pad(INK[:, :16], 8))
    assert images.read(str(tmp_path / "page.png"), 32, 99, colour).max() < 0.9


def test_cropping_a_blank_page_gives_paper(tmp_path):
    Image.new("L", (600, 800), "white").save(tmp_path / "blank.png")
    found = images.read(str(tmp_path / "blank.png"), 16, 99, False, crop=True)
    assert found.shape == (16, 16, 1) and not found.any()


def test_a_stored_reader_crops_as_it_did_in_training(tmp_path):
    ImageOps.expand(PAGE, 100, "white").save(tmp_path / "page.png")
    stored = ImageReader(8, 32, 99, False, crop=True).to_json()
    grid = ImageReader.from_json(stored).grid(str(tmp_path / "page.png"))
    assert_allclose(grid[..., 0], np.pad(INK[:, :16], 8))
