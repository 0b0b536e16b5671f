from pathlib import Path

import pytest
from PIL import Image

from facefront import InputError, anonymize
from facefront.anonymization.corrections import Correction
from facefront.anonymization.edits import MaskResolver
from facefront.anonymization.masks import Mask
from facefront.anonymization.review_folder import ReviewFolder
from facefront.media.images import read_rgb
from facefront.media.video import read_frames

KEEP_FIRST = Correction(Mask((), "keep", track=1))
DRAWN = Correction(Mask((120, 60, 20, 20), "yes"), 2, 3)


@pytest.fixture
def rerun(finder, scene, film):
    """Make a run of a photo and a video with two objects each, and return a way to repeat it."""
    pixels = scene((20, 30, 20), (80, 30, 20, 0.9))
    Image.fromarray(pixels).save("a.png")
    film(Path("b.mp4"), [pixels] * 6)

    def rerun(**options):
        return anonymize(["a.png", "b.mp4"], "out", model=finder, **{"style": "solid"} | options)

    rerun()
    return rerun


def is_black(rgb):
    """Tell for the two objects and the drawn box whether each is hidden."""
    return [bool(rgb[y, x, 0] < 30) for x, y in ((30, 40), (90, 40), (130, 70))]


def check_edited_video():
    seen = [is_black(frame.rgb) for frame in read_frames(Path("out/b.mp4"))]
    assert seen == [[False, True, k in (2, 3)] for k in range(6)]


@pytest.mark.parametrize("review", [None, "private"])
def test_edits_are_applied_from_anywhere_to_their_file_alone(rerun, finder, monkeypatch, review):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    rerun(review=review)
    photo, finder.model.calls = Path("out/a.png").stat(), 0
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("out")
        run = ReviewFolder(".")
        video = run.file("b.mp4")
        assert (video.kind, video.shapes, len(video.times)) == ("video", [(96, 160)], 6)
        assert run.folder.name == (review or "out-review")
        run.save_edits("b.mp4", [KEEP_FIRST, DRAWN])
        assert (run.edits("b.mp4"), run.apply(), run.pending()) == (
            [KEEP_FIRST, DRAWN],
            ["b.mp4"],
            [],
        )
    check_edited_video()
    assert Path("out/a.png").stat().st_mtime_ns == photo.st_mtime_ns
    assert (rerun(review=review).skipped, finder.model.calls) == (2, 0)
    run.save_edits("b.mp4", [])
    run.apply()
    assert is_black(next(read_frames(Path("out/b.mp4"))).rgb) == [True, True, False]


def test_a_rerun_renders_saved_edits_also_with_other_settings(rerun):
    ReviewFolder("out").save_edits("b.mp4", [KEEP_FIRST, DRAWN])
    rerun(shape="box")
    check_edited_video()
    with pytest.warns(UserWarning, match="keep the masks that were edited"):
        rerun(confidence=0.95)
    check_edited_video()


def test_the_csv_holds_applied_edits_and_one_without_them_is_refused(rerun):
    Path("old.csv").write_bytes(Path("out-review/boxes.csv").read_bytes())
    ReviewFolder("out").save_edits("b.mp4", [KEEP_FIRST, DRAWN])
    with pytest.raises(InputError, match="lacks edits of b"):
        rerun(boxes="old.csv")
    ReviewFolder("out").apply()
    for _ in range(2):
        rerun(boxes="out-review/boxes.csv", shape="box")
        check_edited_video()


def test_edits_are_not_applied_to_a_source_that_has_changed(rerun, scene):
    ReviewFolder("out").save_edits("a.png", [KEEP_FIRST])
    Image.fromarray(scene((20, 30, 24))).save("a.png")
    with pytest.raises(InputError, match="has changed since it was edited"):
        rerun()


def test_one_row_of_the_csv_keeps_a_track(rerun):
    with Path("out-review/boxes.csv").open("a") as file:
        file.write("a.png,,,,,keep,,,2\n")
    rerun(boxes="out-review/boxes.csv")
    assert is_black(read_rgb(Path("out/a.png"))) == [True, False, False]


def test_a_kept_face_wins_over_false_boxes_on_it_and_never_over_a_face():
    boxes = [(100, 100, 80, 80), (90, 90, 120, 120), (120, 120, 50, 50), (170, 100, 40, 40)]
    confidences = [0.9, 0.1, 0.8, 0.1]
    masks = [
        Mask(*row, k) for k, row in enumerate(zip(boxes, ["yes"] * 4, confidences, strict=True), 1)
    ]
    passer = [Mask((10 + 30 * k, 120, 40, 40), "yes", 0.2, 5) for k in range(8)]
    frames = [(k, [*masks, passer[k]]) for k in range(8)]

    def states(*edits):
        return [mask.hidden for mask in MaskResolver(frames, edits).resolve(*frames[4])]

    assert states(KEEP_FIRST) == ["keep", "keep", "yes", "yes", "yes"]
    assert states(KEEP_FIRST, Correction(Mask((), "yes", track=2)))[1] == "yes"
