import numpy as np
import pytest

from facefront import Detections, InputError, hide
from facefront.anonymization.hiding import hide_regions, pad_boxes
from facefront.media.images import Plane

STYLES = ["blur", "pixelate", "solid"]


def hidden(pixels, region, style, shape=None, black=0):
    pixels = pixels.copy()
    hide_regions(
        [Plane(pixels, black)], np.array([region], float), shape or pixels.shape, style, "box"
    )
    return pixels


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("side", [8, 13, 24, 61, 200, 1500])
def test_no_more_than_six_cells_across_are_left_at_any_size(style, side):
    """Whatever the faces, their hidden rows and columns span six dimensions at the most."""
    rng = np.random.default_rng(side)
    faces = rng.uniform(0, 255, (3, side, side)).astype(np.float32)
    left = [hidden(face, (0, 0, side, side), style) for face in faces]
    for lines in (np.vstack(left), np.hstack(left).T):
        assert np.linalg.matrix_rank(lines[:: max(1, side // 20)], rtol=1e-5) <= 6


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("side", [24, 96, 960])
def test_detail_finer_than_a_cell_leaves_no_trace(style, side):
    stripes = np.tile(np.arange(side) // (side // 12) % 2 * 200 + 20, (side, 1)).astype(np.uint8)
    for face in (stripes, stripes.T):
        assert np.ptp(hidden(face, (0, 0, side, side), style)) <= 1


@pytest.mark.parametrize("style", STYLES)
def test_the_region_is_covered_and_nothing_else_also_in_a_halved_plane(style):
    rng = np.random.default_rng(0)
    for _ in range(50):
        plane = rng.uniform(1, 255, (30, 40)).astype(np.float32)
        region = x, y, width, height = (*rng.uniform(-30, 70, 2), *rng.uniform(12, 60, 2))
        rows, columns = 2 * np.arange(30)[:, None], 2 * np.arange(40)
        touched = (rows + 2 > y) & (rows < y + height) & (columns + 2 > x) & (columns < x + width)
        changed = hidden(plane, region, style, shape=(60, 80)) != plane
        assert not (changed & ~touched).any()
        assert (changed == touched).all() or touched.sum() < 12  # a lone pixel is its own mean


def test_a_face_half_out_of_the_image_keeps_its_cells_large():
    noise = np.random.default_rng(0).uniform(0, 255, (120, 120))
    assert len(np.unique(hidden(noise, (-60, 0, 120, 120), "pixelate")[0, :60])) == 3


def test_solid_is_black_and_leaves_no_shape_in_alpha():
    pixels = np.array([[0, 200], [90, 7]], np.uint8)
    assert (hidden(pixels, (0, 0, 2, 2), "solid", black=16) == 16).all()
    assert (hidden(pixels, (0, 0, 2, 2), "solid", black=None) == 200).all()


def test_padding_adds_most_above():
    np.testing.assert_allclose(
        pad_boxes(np.array([[100.0, 100, 50, 100]]), 0.2, (500, 500)), [[90, 74, 70, 146]]
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_hide_returns_a_new_array_of_the_same_shape_and_type(dtype, channels):
    image = np.random.default_rng(0).uniform(1, 255, (40, 60, *channels)).astype(dtype)
    image.flags.writeable = False
    detections = Detections(np.array([[10.0, 5, 20, 30]]), np.ones(1))
    result, expected = hide(image, detections, style="solid", shape="box", padding=0), image.copy()
    expected[5:35, 10:30] = 0
    if channels == (4,):
        expected[5:35, 10:30, 3] = image[5:35, 10:30, 3].max()
    np.testing.assert_array_equal(result, expected, strict=True)
    assert hide(image, detections)[5:35, 10:30].std() < image.std() / 4
    assert not np.shares_memory(hide(image, detections[:0]), image)


@pytest.mark.parametrize(
    ("shape", "options"), [((3, 9, 9), {}), ((9,), {}), ((9, 9), {"style": "x"})]
)
def test_hide_refuses_what_it_cannot_do(shape, options):
    with pytest.raises(InputError):
        hide(np.zeros(shape), Detections(np.ones((1, 4)), np.ones(1)), **options)


@pytest.mark.parametrize("style", STYLES)
def test_an_ellipse_is_opaque_inside_and_fades_outside(style):
    image = np.random.default_rng(0).uniform(100, 255, (300, 300))
    y, x = np.mgrid[:300, :300] + 0.5
    radius = np.hypot((x - 150) / 100, (y - 150) / 120)
    detections = Detections(np.array([[50.0, 30, 200, 240]]), np.ones(1))
    result = hide(image, detections, style=style, padding=0)
    np.testing.assert_array_equal(result[radius > 1.1], image[radius > 1.1])
    # Swapping two pixels of one cell leaves the cells' means, and so shows only in the soft edge.
    swapped = image.copy()
    swapped[130:148] = image[130:148][::-1]
    leak = np.abs(hide(swapped, detections, style=style, padding=0) - result)
    assert leak[radius <= 1].max() < 1e-3
    assert 0 < leak[(radius > 1.01) & (radius < 1.03)].max() < 155 / 2


def test_a_box_that_was_clipped_is_hidden_up_to_the_edge():
    detections = Detections(np.array([[0.0, 50, 30, 60]]), np.ones(1))
    assert not hide(np.ones((200, 200)), detections, style="solid")[50:110, 0].any()
