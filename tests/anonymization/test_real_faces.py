"""`anonymize` on video, with the face detector that ships."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from facefront import anonymize, detect, sample_photo
from facefront.anonymization.corrections import Correction
from facefront.anonymization.masks import Mask
from facefront.anonymization.review_folder import ReviewFolder
from facefront.media.video import read_frames

SCENE = sample_photo().clip(60)  # so that only a mask is black
FACE = np.s_[90:165, 190:260]  # from the brows to the chin
EMPTY = SCENE[272:, 192:]


def view(left):
    """Return a frame of the scene, and the face's place in it."""
    return SCENE[:240, left : left + 320], np.s_[FACE[0], 190 - left : 260 - left]


def hidden_pixels(frames, film, times=None):
    path = film(Path("a.mp4"), [np.ascontiguousarray(frame) for frame in frames], times)
    anonymize(path, "out", style="solid")
    return [frame.gray < 30 for frame in read_frames(Path("out/a.mp4"))]


def test_a_face_is_hidden_through_a_pan_and_a_flash_and_no_further_than_a_cut(film):
    frames, places = map(list, zip(*map(view, range(20, 116, 8)), strict=True))
    frames[6] = np.full_like(frames[6], 255)
    hidden = hidden_pixels(frames + [EMPTY] * 6, film)
    assert all(black[place].all() for black, place in zip(hidden, places, strict=False))
    assert max(black.mean() for black in hidden[:12]) < 0.3
    assert not any(black[places[-1]].mean() > 0.5 for black in hidden[12:])
    run = ReviewFolder("out")
    assert run.file("a.mp4").cuts == [12]
    assert set.intersection(*({m.track for m in run.masks("a.mp4")[k]} for k in range(12)))


def test_a_face_that_shows_for_four_frames_is_hidden(film):
    frames = [view(4 * k)[0].copy() for k in range(12)]
    for k in (*range(4), *range(8, 12)):
        frames[k][40:190, 160 - 4 * k : 290 - 4 * k] = 128
    hidden = hidden_pixels(frames, film)
    assert all(hidden[k][view(4 * k)[1]].all() for k in range(4, 8))


@pytest.mark.slow
@pytest.mark.parametrize("rotations", [False, True])
def test_small_blurred_faces_hidden_in_a_photo_are_hidden_in_a_pan_over_it(film, rotations):
    crowd, centers = Image.new("RGB", (480, 270), "gray"), []
    head = Image.fromarray(SCENE[30:210, 135:315])
    for k in range(60):
        x, y, side = 20 + 44 * (k % 10), 44 * (k // 10), 16 + k % 10 * 2
        tile = head.resize((side, side)).filter(ImageFilter.GaussianBlur(0.6 + k // 10 * 0.4))
        crowd.paste(tile, (x, y))
        centers.append((y + side // 2, x + side // 2))
    rows, columns = np.transpose(centers)
    frames = [np.roll(crowd, k - 6, axis=1) for k in range(12)]
    in_video = hidden_pixels(frames, film)[6][rows, columns]
    Image.fromarray([frame.rgb for frame in read_frames(Path("a.mp4"))][6]).save("a.png")
    anonymize("a.png", "photo", style="solid", rotations=rotations)
    in_photo = np.array(Image.open("photo/a.png").convert("L"))[rows, columns] < 30
    assert 10 < in_photo.sum() < 60
    assert in_video[in_photo].mean() >= 0.95


@pytest.mark.parametrize("turns", [1, 2])
def test_a_rotated_face_on_one_slide_is_hidden(film, turns):
    slide, blank = np.rot90(SCENE[:256, 96:352], turns), SCENE[256:, 256:]
    hidden = hidden_pixels([blank, blank, slide, blank], film, [0, 40, 80, 3080])
    assert np.rot90(hidden[2], -turns)[view(96)[1]].all()


def test_the_rows_of_detect_hide_every_frame_of_an_animation():
    first, second = (Image.fromarray(view(left)[0]) for left in (0, 150))
    first.save("a.gif", save_all=True, append_images=[second], duration=100)
    detect("a.gif").write("csv", "boxes.csv")
    anonymize("a.gif", "out", boxes="boxes.csv", style="solid")
    with Image.open("out/a.gif") as image:
        for number, left in enumerate((0, 150)):
            image.seek(number)
            assert np.ptp(np.array(image.convert("L"))[view(left)[1]]) == 0


@pytest.mark.slow
def test_keeping_a_person_does_not_show_the_one_in_their_place_after_a_cut(film):
    frame, place = view(65)
    other = frame[:, ::-1].copy()
    other[:, :90], other[:, 230:], other[190:] = 255, 60, 60
    hidden_pixels([frame] * 6 + [other] * 6, film)
    run = ReviewFolder("out")
    face = max(run.masks("a.mp4")[0], key=lambda mask: mask.confidence or 0)
    run.save_edits("a.mp4", [Correction(Mask((), "keep", track=face.track))])
    run.apply()
    shares = [(f.gray[place] < 30).mean().round(1) for f in read_frames(Path("out/a.mp4"))]
    assert shares == [0] * 6 + [1] * 6
