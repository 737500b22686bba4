import io

import numpy as np
import pytest
from PIL import Image

from advgeom.data import fashion_sample
from advgeom.defaults import HARMLESS
from advgeom.tools import changes

GREY = fashion_sample("test").images[:12]
COLOUR = GREY.reshape(4, 3, 28, 28)
OTHERS = ("webp:75", "blur:1", "sharpen:2", "contrast:0.8", "gamma:0.8")


def change(text, images):
    return changes.parse(text)(images, np.random.default_rng(0))


def distance(a, b):
    return np.sqrt(np.mean((a.astype(float) - b) ** 2))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("text", HARMLESS + OTHERS)
def test_a_change_keeps_the_shape_and_a_milder_one_does_less(text, channels):
    images = GREY.reshape(-1, channels, 28, 28)[..., :20]
    full = change(text, images)
    mild = change(str(changes.parse(text).milder(0.3)), images)
    assert (full.shape, full.dtype) == (images.shape, np.uint8)
    assert 0 < distance(mild, images) < distance(full, images) < 60


def test_the_strengths_have_their_stated_units():
    flat = np.full((1, 3, 100, 100), 100, np.uint8)
    assert change("noise:4", flat).std() == pytest.approx(4, rel=0.02)
    assert np.unique(change("brightness:1.2", flat)) == 120
    assert np.unique(change("brightness:3", flat)) == 255
    file = io.BytesIO()
    Image.fromarray(COLOUR[0].transpose(1, 2, 0)).save(file, "JPEG", quality=60)
    assert np.array_equal(change("jpeg:60", COLOUR)[0].transpose(1, 2, 0), Image.open(file))


def test_a_mixture_lies_between_no_change_and_both_at_full_strength():
    flat = np.full((300, 1, 2, 2), 100, np.uint8)
    both = [changes.parse("brightness:0.5"), changes.parse("brightness:0.8")]
    levels = set(changes.mixed(flat, both, np.random.default_rng(0)).ravel())
    assert min(levels) == 40 and max(levels) <= 100
    assert {50, 80} < levels and len(levels) > 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rain:1", "The kinds are noise, jpeg"),
        (4, "a kind and a strength"),
        ("jpeg", "from 1 to 100 after a colon"),
        ("jpeg:0", "from 1 to 100"),
        ("noise:nan", "from 0 to 255"),
        ("resize:0,5", "from 0.1 to 4"),
    ],
)
def test_a_bad_change_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        changes.parse(text)
