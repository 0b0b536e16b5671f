import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from facefront import Detections, InputError, detect, draw
from facefront.media.drawing import draw_boxes


def frames_of(path):
    with Image.open(path) as image:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


@pytest.mark.parametrize(("name", "tracks"), [("a.gif", ["1", "2"]), ("a.tif", ["", ""])])
def test_every_frame_is_scanned_drawn_and_hidden_by_its_rows(run, portrait, name, tracks):
    left = np.hstack([portrait, np.full_like(portrait, 200)])
    first, second = map(Image.fromarray, (left, np.roll(left, 180, axis=1)))
    first.save(name, save_all=True, append_images=[second], duration=100)
    assert run("detect", name, "--out", "rows.csv", "--draw", "drawn").status == 0
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [(row["frame"], float(row["x"]) > 180) for row in rows] == [("0", False), ("1", True)]
    assert [row["track"] for row in rows] == tracks
    drawn = [(frame == (60, 255, 90)).all(axis=2) for frame in frames_of("drawn/a.png")]
    assert [(green[:, :180].any(), green[:, 180:].any()) for green in drawn] == [(1, 0), (0, 1)]
    options = ["--out", "out", "--boxes", "rows.csv", "--style", "solid"]
    assert run("anonymize", name, *options).status == 0
    is_black = [
        (frame[90, [90, 270]] < 9).all(axis=1).tolist() for frame in frames_of(f"out/{name}")
    ]
    assert is_black == [[True, False], [False, True]]


def test_a_jpeg_with_a_preview_is_one_image(run, portrait):
    image = Image.fromarray(portrait)
    image.save("a.jpg", "MPO", save_all=True, append_images=[image])
    assert [result.frame for result in detect("a.jpg")] == [None]
    assert run("detect", "a.jpg").out.splitlines()[0] == "file,x,y,width,height,score"


@pytest.mark.parametrize("name", ["ink.png", "deep.tif"])
def test_a_face_in_alpha_or_in_few_of_16_bits_is_found_and_drawn(run, portrait, name):
    gray = np.array(Image.fromarray(portrait).convert("L"))
    pixels = np.dstack([0 * gray, 255 - gray]) if name == "ink.png" else gray.astype(np.uint16)
    pixels[0, 0] = np.iinfo(pixels.dtype).max
    Image.fromarray(pixels).save(name)
    assert [(result.frame, len(result.detections)) for result in detect(name)] == [(None, 1)]
    assert run("detect", name, "--draw", "drawn").status == 0
    (drawn,) = frames_of(next(Path("drawn").glob("*.png")))
    assert np.corrcoef(drawn[:, :, 0].ravel(), gray.ravel())[0, 1] > 0.8


def test_draw_shows_track_and_confidence_on_a_new_array():
    image, boxes = np.zeros((80, 200), np.uint8), np.array([[10.0, 30, 40, 40]])
    detections = Detections(boxes, np.array([2.0]), track_ids=np.array([7]))
    drawn = draw(image, detections, labels=["cat"])
    expected = draw_boxes(np.dstack([image] * 3), boxes, ["#7 0.86 cat"], np.zeros(1, int))
    np.testing.assert_array_equal(drawn, expected)
    assert (image.any(), drawn[50, 10].tolist(), drawn.flags.writeable) == (0, [60, 255, 90], True)
    assert not draw(image, detections[:0]).any()
    with pytest.raises(InputError, match="1 detections, but 2"):
        draw(image, detections, labels="ab")
