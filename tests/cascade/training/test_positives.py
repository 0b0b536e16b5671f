import numpy as np
import pytest
from PIL import Image

from facefront.base.errors import InputError, raise_error
from facefront.cascade.training.images import TrainingImage, positive_images, read_positives

FACE = np.array([[-8, -6], [8, -6], [0, 2], [-6, 10], [6, 10]])


@pytest.fixture
def read_images(tmp_path):
    """Read the training images of label files beside a.png and b.png, which are noise."""
    for name in "ab":
        noise = np.random.default_rng(0).integers(0, 256, (200, 400), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{name}.png")

    def read_images(name, text, positive=None):
        (tmp_path / name).write_text(text)
        path = tmp_path / name if name.endswith(".csv") else tmp_path
        return positive_images(read_positives(path, None, raise_error), positive, raise_error)

    return read_images


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "file,x,y,width,height,class\na.png,40,30,100,60,0\na.png,9,9,50,50,1"),
        ("a.csv", "file,min_x,min_y,max_x,max_y,class\na.png,40,30,140,90,0\na.png,9,9,50,50,1"),
        ("a.csv", "file,x,y,w,h,label,split\na.png,40,30,100,60,0,val\nb.png,9,9,50,50,0,test"),
        ("a.txt", "0 0.225 0.3 0.25 0.3\n1 0.5 0.5 0.1 0.1"),
    ],
)
def test_positives_may_be_boxes_in_any_format(read_images, name, text):
    boxes = np.vstack([image.boxes for image in read_images(name, text, positive="0")])
    np.testing.assert_allclose(boxes, [[40, 30, 100, 60]])


def test_per_cent_is_not_taken_for_pixels(read_images):
    with pytest.raises(InputError, match="per cent"):
        read_images("a.csv", "file,x,y,width,height\na.png,10.3,15.1,25.2,30.4")


def test_a_crowd_is_neither_object_nor_background(read_images):
    (image,) = read_images(
        "a.csv", "file,x,y,w,h,iscrowd\na.png,40,40,40,40,0\na.png,0,0,300,150,1"
    )
    pixels = image.read()
    assert image.boxes.tolist() == [[40, 40, 40, 40]]
    assert pixels[:150, 100:300].std() == 0
    assert pixels[40:80, 40:80].std() > 50 < pixels[150:].std()


def test_no_face_with_landmarks_is_left_as_background(read_images):
    def row(name, points):
        return ",".join([name, *map(str, points.ravel())])

    header = ",".join(["file", *(f"p{n}_{axis}" for n in range(5) for axis in "xy")])
    rows = [row("a.png", FACE + np.array([x, 50])) for x in (50, 120, 190)]
    rows += [row("b.png", FACE + 50), row("a.png", FACE[[0, 1, 3, 2, 4]] + (300, 120))]
    with pytest.warns(UserWarning, match="left out 1 of 5"):
        first, second = read_images("faces.csv", "\n".join([header, *rows]))
    assert (len(first.boxes), len(first.angles), len(second.boxes)) == (3, 3, 1)
    assert first.read()[105:135, 285:315].std() == 0


def test_an_image_full_of_small_objects_is_no_close_up():
    def image(boxes):
        return TrainingImage(None, (100, 100), np.array(boxes, float), np.zeros(len(boxes)))

    assert not image([[x, y, 20, 20] for x in range(0, 100, 20) for y in (0, 30, 60)]).is_close_up
    assert image([[20, 20, 60, 60]]).is_close_up
