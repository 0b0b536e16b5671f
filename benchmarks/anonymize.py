"""How many faces `anonymize` and deface cover, and how much else: on WIDER val and three clips."""

from collections import defaultdict
from tempfile import TemporaryDirectory

import numpy as np
from skimage.draw import ellipse

from benchmarks.centerface import CenterFace
from benchmarks.harness import parser, write_table
from benchmarks.wider import read_faces
from facefront import anonymize
from facefront.anonymization.hiding import hide_regions, pad_boxes
from facefront.anonymization.masks import hidden_boxes, select_masks
from facefront.anonymization.options import PADDING
from facefront.anonymization.review_folder import ReviewFolder
from facefront.anonymization.scanning import IMAGE_THRESHOLD
from facefront.detection.search import Search, resolve_limits
from facefront.media.images import Plane, read_rgb
from facefront.media.video import read_frames
from facefront.video.reader import open_detector

COVERED = 0.8  # of a face's box
FACTORS = (8, 4, 2, 1, 0.5)  # on our default thresholds
DEFACE_THRESHOLDS = (0.4, 0.3, 0.2, 0.15, 0.1, 0.05)
DEFACE_DEFAULT = 0.2
DEFACE_PADDING = 0.3  # its mask scale of 1.3 adds this share of a box on each side
FIRST_IMAGE = 2  # of val: the fifth from index 0 was seen before the defaults were final
CLIPS = ("speech.mp4", "again.mkv", "thanks.mkv")


def our_pixels(masks, shape):
    """Return the pixels that the masks hide fully, and those that they change at all."""
    visible = np.ones(shape, np.float32)
    regions = pad_boxes(hidden_boxes(masks), PADDING, shape)
    hide_regions([Plane(visible, 0)], regions, shape, "solid", "ellipse")
    return visible == 0, visible < 1


def deface_pixels(faces, shape):
    """Return deface's default masks: an ellipse in each padded box, once that is clipped."""
    hidden, limits = np.zeros(shape, bool), np.subtract(shape[::-1], 1)
    for box in faces[:, :4]:
        start, end = box[:2] - DEFACE_PADDING * box[2:], box[:2] + (1 + DEFACE_PADDING) * box[2:]
        (left, top), (right, bottom) = np.clip([start, end], 0, limits).round().astype(int)
        if min(radii := ((bottom - top) // 2, (right - left) // 2)) > 0:
            hidden[top:bottom, left:right][ellipse(*radii, *radii)] = True
    return hidden


def count(faces, hidden, changed):
    """Return a row of what is covered and one of what there is: faces by level, other pixels."""
    corners = np.hstack([faces[:, :2], faces[:, :2] + faces[:, 2:4]]).round().clip(0).astype(int)
    others, is_covered = np.ones(hidden.shape, bool), np.zeros(len(faces), bool)
    for index, (left, top, right, bottom) in enumerate(corners):
        part = hidden[top:bottom, left:right]
        is_covered[index] = part.size and np.count_nonzero(part) >= COVERED * part.size
        others[top:bottom, left:right] = False
    levels = faces[:, 4:] == 1
    covered = [*levels[is_covered].sum(axis=0), np.count_nonzero(changed & others)]
    return np.array([covered, [*levels.sum(axis=0), np.count_nonzero(others)]])


def measure_curves(faces, model, centerface):
    """Scan each image once with each detector, and return a row for each tool and threshold."""
    limits = resolve_limits(model, confidence=IMAGE_THRESHOLD.floor)
    search, counts = Search(model, limits, rotations=True), defaultdict(int)
    for path, labeled in faces.items():
        shape = (rgb := read_rgb(path)).shape[:2]
        ours, theirs = search.find(rgb), centerface(rgb, min(DEFACE_THRESHOLDS))
        for factor in FACTORS:
            small, large = factor * IMAGE_THRESHOLD.small, min(factor * IMAGE_THRESHOLD.large, 0.9)
            masks = select_masks(ours, IMAGE_THRESHOLD._replace(small=small, large=large), shape)
            name = "**The defaults**" if factor == 1 else f"{factor:g} times the default"
            counts["facefront", name] += count(labeled, *our_pixels(masks, shape))
        for threshold in DEFACE_THRESHOLDS:
            hidden = deface_pixels(theirs[theirs[:, 4] >= threshold], shape)
            name = f"**{threshold}, the default**" if threshold == DEFACE_DEFAULT else threshold
            counts["deface", name] += count(labeled, hidden, hidden)
    return [
        [*setting, len(faces), total[1], *(f"{share:.1%}" for share in covered / total)]
        for setting, (covered, total) in counts.items()
    ]


def measure_clip(path, model, centerface):
    """Return a row with the mean and the largest share of a frame that each tool changes."""
    with TemporaryDirectory() as folder:
        result = anonymize(path, f"{folder}/out", model=model)
        masks = ReviewFolder(f"{folder}/out").masks(path.name)
    shares = []
    for frame in read_frames(path):
        _, ours = our_pixels(masks.get(frame.number, []), frame.shape)
        theirs = deface_pixels(centerface(frame.rgb, DEFACE_DEFAULT), frame.shape)
        shares.append([ours.mean(), theirs.mean()])
    means, peaks = np.mean(shares, axis=0), np.max(shares, axis=0)
    cells = [f"{mean:.1%} (at most {peak:.1%})" for mean, peak in zip(means, peaks, strict=True)]
    return [path.name, len(shares), result.hidden, *cells, f"{means[0] / means[1]:.2f}"]


def main():
    options = parser(__doc__)
    options.add_argument("--every", type=int, default=5, help="take one image in so many")
    options.add_argument("--model", default="default", help="a detector's name or file")
    options.add_argument("--only", choices=["coverage", "clips"], help="make one table")
    arguments, centerface = options.parse_args(), CenterFace()
    if arguments.only != "coverage":
        paths = [arguments.data / "clips" / name for name in CLIPS]
        rows = [measure_clip(path, arguments.model, centerface) for path in paths]
        header = ["Clip", "Frames", "Tracks hidden", "facefront", "deface", "Ratio"]
        write_table("results/anonymize.md", "clips", header, rows)
    if arguments.only != "clips":
        faces = list(read_faces(arguments.data / "wider" / "val.csv").items())
        faces = faces[FIRST_IMAGE % arguments.every :: arguments.every]
        rows = measure_curves(dict(faces), open_detector(arguments.model).model, centerface)
        header = ["Tool", "Threshold", "Images", "Medium faces", "Easy", "Medium", "Hard"]
        write_table("results/anonymize.md", "coverage", [*header, "Other pixels"], rows)


if __name__ == "__main__":
    main()
