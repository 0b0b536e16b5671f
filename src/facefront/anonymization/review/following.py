"""Following a drawn box through a video, by normalized cross-correlation with its pixels.

The detector has missed this face, so it cannot help.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image
from scipy.signal import correlate

from facefront.base.arrays import Float64Array
from facefront.video.reader import AnyFrame

_TEMPLATE_SIZE = 32  # pixels along each side
_SEARCH_MARGIN = 32  # pixels of the template, on each side of it
_SCALES = ((1.0, 0.0), (1.05, 0.01), (1 / 1.05, 0.03))  # with a penalty, most of all on shrinking
_MIN_CORRELATION = 0.5
_LEARNING_RATE = 0.1  # the weight of each new view in the template
_MIN_VARIANCE = 1.0  # gray levels squared; a flat patch matches nothing


def follow_box(
    box: Float64Array, first: AnyFrame, frames: Iterable[AnyFrame]
) -> Iterator[tuple[Float64Array, bool]]:
    """Yield the box in each of `frames`, and whether it was found. If not, it stays in place.

    `box` is x, y, width and height in the stored pixels of the frame `first`.
    """
    template = _crop(Image.fromarray(first.gray), box * np.tile(first.stretch, 2), 0)
    for frame in frames:
        image, stretch = Image.fromarray(frame.gray), np.tile(frame.stretch, 2)
        matches = []
        for scale, penalty in _SCALES:
            scaled = np.hstack([box[:2] + box[2:] * (1 - scale) / 2, box[2:] * scale])
            correlation, shift = _match(_crop(image, scaled * stretch, _SEARCH_MARGIN), template)
            scaled[:2] += shift * scaled[2:] / _TEMPLATE_SIZE
            matches.append((correlation - penalty, scaled))
        correlation, best = max(matches, key=lambda match: match[0])
        center = best[:2] + best[2:] / 2
        is_inside = bool(np.all((center > 0) & (center < frame.shape[::-1])))
        if is_found := is_inside and correlation >= _MIN_CORRELATION:
            box = best
            template += _LEARNING_RATE * (_crop(image, box * stretch, 0) - template)
        yield box, is_found


def _crop(image: Image.Image, box: Float64Array, margin: int) -> Float64Array:
    """Resize a box to the template's size, with `margin` of the template's pixels around it."""
    extra, side = box[2:] * margin / _TEMPLATE_SIZE, _TEMPLATE_SIZE + 2 * margin
    corners = np.hstack([box[:2] - extra, box[:2] + box[2:] + extra])
    whole = np.hstack([np.floor(corners[:2]), np.ceil(corners[2:])])
    region = image.crop(tuple(whole))  # unlike `resize`, it may reach past the image
    inner = tuple(corners - np.tile(whole[:2], 2))
    return np.asarray(region.resize((side, side), Image.Resampling.BILINEAR, inner), np.float64)


def _match(region: Float64Array, template: Float64Array) -> tuple[float, Float64Array]:
    """Return the best correlation of a template in a region, and its (x, y) from the middle."""
    centered, window = template - template.mean(), np.full(template.shape, 1 / template.size)
    means, squares = (correlate(values, window, "valid", "fft") for values in (region, region**2))
    variances = np.maximum(squares - means**2, _MIN_VARIANCE) * max(centered.var(), _MIN_VARIANCE)
    scores = correlate(region, centered / template.size, "valid", "fft") / np.sqrt(variances)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), np.array([column, row], np.float64) - _SEARCH_MARGIN
