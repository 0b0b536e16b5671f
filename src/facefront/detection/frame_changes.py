"""What changed from one video frame to the next: which cells, and whether the scene was cut.

A cell is a square of `CELL_SIZE` pixels, whose mean quiets a sensor's noise. Scene cuts are found
by block matching on thumbnails, as in a video encoder: a frame is a cut if motion explains it much
worse than it explained the frames before. Thumbnails are normalized, so a cut between dark shots
counts and a change of exposure does not.
"""

from collections import deque
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from facefront.base.arrays import Array, BoolArray, Float32Array, UInt8Array

CELL_SIZE = 4  # pixels
CHANGE_THRESHOLD = 12  # gray levels by which a cell's mean must move to count as changed
MAX_FLASH = 6  # frames after a cut within which the shot before it may come back

_THUMBNAIL_SIZE = 48  # pixels across and down, whatever the frame's shape
_BLOCK_SIZE = 8  # thumbnail pixels
_SEARCH_RADIUS = 3  # thumbnail pixels that a block may move, beyond the camera's own motion
_CONTRAST_FLOOR = 1.0  # gray levels, so that the noise of a blank frame is not amplified
_MAX_PAN = 16  # thumbnail pixels that the camera may move
_CUT_MARGIN = 0.22  # standard deviations of brightness, by which a cut's error passes the usual one
_USUAL_ERROR_WEIGHT = 1.5  # the errors of a lively shot vary more than those of a calm one
_RETURN_FRACTION = 0.75  # of that margin, below which a frame shows an earlier shot again
_HISTORY = 6  # frames


class FrameChange(NamedTuple):
    """How a frame differs from those before it."""

    cells: UInt8Array  # the frame's `cell_means`
    changed: BoolArray  # the cells that have moved since they were last reported as changed
    is_cut: bool  # whether a new shot starts, as it does at the first frame and at a new size
    flash_length: int = 0  # if the shot before a recent cut is back: the frames since that cut


class ChangeDetector:
    """Compares each frame of one stream with those before it."""

    def __init__(self) -> None:
        """Start with no earlier frame to compare with."""
        self._shape: tuple[int, ...] = ()
        self._reference = np.empty((0, 0), np.uint8)  # each cell's mean when it last changed
        self._thumbnail = np.empty((0, 0), np.float32)
        self._errors = deque([0.0] * _HISTORY, _HISTORY)
        # The thumbnail before each recent cut, with the number of the cut's frame.
        self._before_cuts, self._frame_number = list[tuple[int, Float32Array]](), -1

    def update(self, frame: UInt8Array) -> FrameChange:
        """Take the next gray or RGB frame, and return its changed cells and whether it is a cut.

        Slow change adds up until it passes `CHANGE_THRESHOLD`. At a cut every cell has changed.
        """
        cells = cell_means(frame)
        previous, self._thumbnail = self._thumbnail, _thumbnail_of(cells)
        self._frame_number += 1
        if frame.shape != self._shape:
            is_cut, flash_length, self._before_cuts = True, 0, []
        else:
            is_cut = self._is_cut(previous, self._thumbnail)
            if not (flash_length := self._find_flash()) and is_cut:
                self._before_cuts.append((self._frame_number, previous))
        if is_cut:
            self._shape, self._reference = frame.shape, cells.copy()
            return FrameChange(cells, np.ones(cells.shape, np.bool_), True, flash_length)
        changed = changed_cells(cells, self._reference)
        np.copyto(self._reference, cells, where=changed)
        return FrameChange(cells, changed, False, flash_length)

    def _find_flash(self) -> int:
        """Return the frames since a recent cut if the shot before it is back, and otherwise 0."""
        now = self._frame_number
        self._before_cuts = [pair for pair in self._before_cuts if now - pair[0] <= MAX_FLASH]
        for index, (number, thumbnail) in enumerate(self._before_cuts):
            if _matching_error(thumbnail, self._thumbnail) < _CUT_MARGIN * _RETURN_FRACTION:
                del self._before_cuts[index:]
                self._errors[-1] = min(self._errors)  # or the flash would hide a cut that follows
                return now - number
        return 0

    def _is_cut(self, previous: Float32Array, current: Float32Array) -> bool:
        """Record the matching error of two thumbnails, and tell whether it marks a scene cut."""
        error = _matching_error(previous, current)
        usual_error = sorted(self._errors)[-2]  # the largest may be that of another cut
        self._errors.append(error)
        return error > _CUT_MARGIN + _USUAL_ERROR_WEIGHT * usual_error


def cell_means(frame: UInt8Array) -> UInt8Array:
    """Average a gray or RGB frame over blocks of 4x4 pixels, giving (height // 4, width // 4)."""
    rows, columns = frame.shape[0] // CELL_SIZE, frame.shape[1] // CELL_SIZE
    pixels = frame[: rows * CELL_SIZE, : columns * CELL_SIZE]
    if pixels.ndim == 3 and pixels.strides[2] < 0:  # a BGR view is far faster in its own order
        pixels = pixels[..., ::-1]
    channels = frame.shape[2] if frame.ndim == 3 else 1
    column_sums = pixels[::CELL_SIZE].astype(np.uint16, order="C")
    for offset in range(1, CELL_SIZE):
        column_sums += pixels[offset::CELL_SIZE]
    # Four 16-bit sums make a word, and one multiplication adds them up in its top 16 bits.
    words = column_sums.reshape(rows, columns * CELL_SIZE * channels).view(np.uint64)
    words = reduce(np.add, (words[:, offset::channels] for offset in range(channels)))
    sums = (words * 0x0001_0001_0001_0001 >> 48).astype(np.uint16)
    return np.asarray(sums // (CELL_SIZE**2 * channels), np.uint8)


def changed_cells(cells: UInt8Array, earlier: UInt8Array) -> BoolArray:
    """Mark where two results of `cell_means` differ by more than `CHANGE_THRESHOLD`."""
    return np.asarray(np.maximum(cells, earlier) - np.minimum(cells, earlier) > CHANGE_THRESHOLD)


def _thumbnail_of(gray: Array) -> Float32Array:
    """Resize a gray image to a square of `_THUMBNAIL_SIZE` pixels."""
    size = (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    if not gray.size:
        return np.zeros(size, np.float32)
    image = Image.fromarray(gray).resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
    return np.asarray(image, np.float32)


def _standardize(gray: Float32Array) -> Float32Array:
    """Scale brightness to a mean of 0 and a standard deviation of about 1."""
    return np.asarray((gray - gray.mean()) / (gray.std() + _CONTRAST_FLOOR))


def _matching_error(previous: Float32Array, current: Float32Array) -> float:
    """Return the mean absolute difference of two standardized thumbnails, net of motion."""
    error = float(np.abs(_standardize(current) - _standardize(previous)).mean())
    if error > _CUT_MARGIN / 4:  # in a calm shot the search would not change the outcome
        error = _block_matching_error(previous, current)
    if error > _CUT_MARGIN / 2:
        error = min(error, _block_matching_error(*_overlap_after_pan(previous, current)))
    return error


def _block_matching_error(previous: Float32Array, current: Float32Array) -> float:
    """Match each block of `current` near its place in `previous`, and return the mean error."""
    padded = np.pad(_standardize(previous), _SEARCH_RADIUS, "edge")
    differences = np.abs(sliding_window_view(padded, current.shape) - _standardize(current))
    pooling = np.eye(_THUMBNAIL_SIZE // _BLOCK_SIZE, dtype=np.float32).repeat(_BLOCK_SIZE, 0)
    block_errors = pooling.T @ differences @ pooling / _BLOCK_SIZE**2
    return float(block_errors.min(axis=(0, 1)).mean())


def _overlap_after_pan(previous: Float32Array, current: Float32Array) -> list[Float32Array]:
    """Estimate the camera's pan by phase correlation, and crop both thumbnails to their overlap."""
    spectrum = np.fft.rfft2(current) * np.fft.rfft2(previous).conj()
    correlation = np.fft.irfft2(spectrum / (np.abs(spectrum) + 1e-6))
    shifts = np.arange(-_MAX_PAN, _MAX_PAN + 1)
    down, right = shifts[list(divmod(correlation[np.ix_(shifts, shifts)].argmax(), len(shifts)))]
    previous = previous[max(-down, 0) :, max(-right, 0) :]
    current = current[max(down, 0) :, max(right, 0) :]
    height, width = _THUMBNAIL_SIZE - abs(down), _THUMBNAIL_SIZE - abs(right)
    return [_thumbnail_of(part[:height, :width]) for part in (previous, current)]
