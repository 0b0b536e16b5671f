import base64
import io
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

from facefront.cascade.training.images import TrainingImage
from facefront.cascade.training.results import CascadeResult
from facefront.cascade.training.run import render_report, thumbnail_uri
from facefront.cascade.training.trainer import FalsePositive
from facefront.runs.plain import from_plain

BOX = np.array([60.0, 80, 80, 40])
SUMMARY = {
    "command": "train-detector",
    "window": {"width": 28, "height": 14},
    "stages": [{"hidden": 8, "weights": 1220, "cost": 1316, "pass_rate": 0.0004, "recall": 0.99}],
    "threshold": 2.0,
    "recall": 0.75,
    "false_detections_per_picture": 0.5,
    "held_out": {
        "objects": 4,
        "recall": 0.75,
        "pictures": 2,
        "megapixels": 1.0,
        "false_detections": 1,
    },
    "objects": 3,
    "seconds": 1.0,
    "seed": 0,
    "settings": {},
    "versions": {},
}


def make_image(degrees=0, name=""):
    """A gray box with a white top half, turned clockwise on black."""
    image = Image.new("L", (200, 200))
    ImageDraw.Draw(image).rectangle((60, 80, 139, 119), 128)
    ImageDraw.Draw(image).rectangle((60, 80, 139, 99), 255)
    pixels = np.asarray(image.rotate(-degrees, Image.Resampling.BILINEAR))
    return TrainingImage(lambda: pixels, pixels.shape, BOX[None], np.radians([degrees]), name)


def page(folder, false_positives):
    return render_report(
        folder, from_plain(SUMMARY, CascadeResult), [make_image()] * 3, false_positives
    )


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_crop_is_upright_and_its_box_lies_in_the_frame(degrees):
    address = thumbnail_uri(make_image(degrees), BOX, np.radians(degrees), (14, 28))
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))
    rows, columns = np.nonzero(pixels > 64)
    height, width = pixels.shape
    assert (rows.min() / height, columns.min() / width) == pytest.approx((0.18, 0.18), abs=0.02)
    assert (rows.max() / height, columns.max() / width) == pytest.approx((0.81, 0.81), abs=0.02)
    assert pixels[[height // 3, 2 * height // 3], width // 2].tolist() == [255, 128]


def test_the_page_has_each_stage_and_tells_where_its_negatives_are_from(tmp_path):
    odd = make_image(name='"><b>\udcff.jpg')
    html = page(tmp_path, [FalsePositive(3.0, odd, BOX), FalsePositive(1.0, odd, BOX)])
    assert re.search(r"Stage 1\D+8\D+1,220\D+1,316\D+0\.04%\D+99\.0%", html)
    assert re.findall("<figcaption>(.+)</", html) == ["3.00, detected", "1.00, rejected"]
    assert html.count("<img") == 3 + 2
    assert 'title="&#34;&gt;&lt;b&gt;?.jpg"' in html


def test_a_detector_without_mistakes_says_so(tmp_path):
    assert "Nothing in the held-out images was mistaken" in page(tmp_path, [])
