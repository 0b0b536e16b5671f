"""What attention saves on the clips, and what it loses, against scanning every frame whole."""

from functools import partial

import numpy as np

from benchmarks.harness import parser, seconds, write_table
from facefront import Detector
from facefront.detection.boxes import match_boxes
from facefront.media.video import read_frames

SAME_FACE = 0.5  # intersection over union
REPEATS = 3
INTERVAL = 15  # frames between full scans


def follow(detector, frames, **options):
    tracker = detector.tracker(jobs=1, **options)
    return [tracker.update(frame) for frame in frames]


def compare(detector, clip):
    """Frames, faces of the full scan, those kept, others, tracks, and both times."""
    frames = [frame.rgb if detector.colour else frame.gray for frame in read_frames(clip)]
    ways = [partial(follow, detector, frames, full_scan_every=every) for every in (1, INTERVAL)]
    whole, attended = (way() for way in ways)
    pairs = zip(attended, whole, strict=True)
    kept = np.concatenate(
        [match_boxes(some.boxes, every.boxes, SAME_FACE) for some, every in pairs]
    )
    faces = sum(len(result) for result in whole)
    tracks = len(np.unique(np.concatenate([result.tracks for result in attended])))
    times = np.min([[seconds(way) for way in ways] for _ in range(REPEATS)], axis=0)
    return np.array([len(frames), faces, kept.sum(), (~kept).sum(), tracks, *times])


def cells(name, frames, faces, kept, others, tracks, whole, attended):
    return [
        name,
        int(frames),
        f"{1000 * whole / frames:.2f}",
        f"{1000 * attended / frames:.2f}",
        f"{attended / whole:.0%}",
        f"{kept:.0f} of {faces:.0f} ({kept / faces:.1%})",
        int(others),
        int(tracks),
    ]


def main():
    clips = sorted((parser(__doc__).parse_args().data / "clips").glob("*.mkv"))
    results = {
        f"`{name}`": sum(compare(Detector.named(name), clip) for clip in clips)
        for name in ("default", "fast", "cascade")
    }
    header = [
        "Model",
        "Frames",
        "Full scan, ms a frame",
        "Attention, ms a frame",
        "Share of the time",
    ]
    header += ["Full scan's faces kept", "Other boxes", "Tracks"]
    rows = [cells(name, *result) for name, result in results.items()]
    write_table("results/anonymize.md", "attention", header, rows)


if __name__ == "__main__":
    main()
