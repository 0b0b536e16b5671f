import numpy as np

from facefront.anonymization.edits import MaskResolver
from facefront.anonymization.masks import Mask
from facefront.anonymization.review.tracks import Choices, TrackTable


def test_the_page_shows_the_masks_that_apply_renders_and_each_click_takes_effect():
    rng = np.random.default_rng(0)
    masks = {frame: [] for frame in range(60)}
    for track in range(1, 40):
        box = (*rng.uniform(0, 30, 2).tolist(), 30, 30)
        hidden, confidence = str(rng.choice(["yes", "no"])), float(rng.choice([0.2, 0.9]))
        for frame in range(first := rng.integers(50), first + rng.integers(1, 10)):
            masks[frame].append(Mask(box, hidden, confidence, track))
    table = TrackTable(masks, Choices())
    for _ in range(40):
        track, state = int(rng.integers(1, 40)), str(rng.choice(["hidden", "kept"]))
        table.update(table.mark(track, state))
        assert table.tracks[track].state == state
        rendered = MaskResolver(masks.items(), table.choices.edits)
        for frame, found in masks.items():
            assert [mask for mask, _ in table.resolve(frame)] == rendered.resolve(frame, found)
