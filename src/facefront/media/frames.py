"""Operations on FFmpeg's decoded frames: cropping, flattening, padding and side data."""

from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange

from facefront.base.arrays import Array
from facefront.media.isobmff import Margins, leaves_pixels

COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


class FrameFilter:
    """A chain of FFmpeg filters that give one frame for each, set up again whenever it changes."""

    def __init__(self) -> None:
        """Start without a filter graph; one is built for the first frame."""
        self._graph: Any = None
        self._setup: object = None

    def crop(self, frame: av.VideoFrame, margins: Margins) -> av.VideoFrame:
        """Return a frame with `margins`, in pixels, cut off its sides."""
        if not any(margins) or not leaves_pixels(margins, frame.width, frame.height):
            return frame
        left, top, right, bottom = margins
        area = f"iw-{left + right}:ih-{top + bottom}:{left}:{top}:exact=1"
        return self._apply(frame, [("crop", area), ("copy", None)])  # a copy is aligned again

    def keep_side_data(self, frame: av.VideoFrame, names: Sequence[str]) -> av.VideoFrame:
        """Return a frame with the same pixels, and only the side data of these types."""
        others = [kind.value for kind in _side_data(frame) if kind.name not in names]
        steps = [("sidedata", f"mode=delete:type={value}") for value in others]
        return self._apply(frame, steps) if steps else frame

    def _apply(self, frame: Any, steps: Sequence[tuple[str, str | None]]) -> av.VideoFrame:
        """Pass a frame through filters, each given as its name and its arguments."""
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if self._setup != (source, steps):
            self._setup, self._graph = (source, steps), av.filter.Graph()
            self._graph.threads = 1
            chain = [("buffer", source), *steps, ("buffersink", None)]
            self._graph.link_nodes(*(self._graph.add(*step) for step in chain)).configure()
        self._graph.vpush(frame)
        filtered: av.VideoFrame = self._graph.vpull()
        return filtered


def read_side_data(frame: av.VideoFrame) -> dict[str, bytes]:
    """Return a frame's side data, by the names of FFmpeg's types, such as "DISPLAYMATRIX"."""
    return {kind.name: bytes(data) for kind, data in _side_data(frame).items()}


def bit_depth(frame: av.VideoFrame) -> int:
    """Return the bits that a frame has for each value."""
    return int(frame.format.components[0].bits)


def flatten_alpha(frame: av.VideoFrame) -> av.VideoFrame:
    """Lay a frame over black. A frame that is opaque throughout is returned as it is."""
    if not (frame.format.has_palette or any(part.is_alpha for part in frame.format.components)):
        return frame
    is_deep = bit_depth(frame) > 8
    rgba: Array = frame.reformat(format="rgba64le" if is_deep else "rgba", threads=1).to_ndarray()
    white = np.iinfo(rgba.dtype).max
    if rgba[:, :, 3].min() >= white - white // 256:  # scaling 10 bits to 16 falls short of white
        return frame
    rgb = (rgba[:, :, :3].astype(np.uint32) * rgba[:, :, 3:] // white).astype(rgba.dtype)
    flat = av.VideoFrame.from_ndarray(rgb, "rgb48le" if is_deep else "rgb24")
    for tag in COLOR_TAGS:
        setattr(flat, tag, getattr(frame, tag))
    if frame.format.name.startswith("yuva"):  # so that it matches the video's opaque frames
        return flat.reformat(format=frame.format.name.replace("yuva", "yuv"), threads=1)
    return flat


def yuv_planes(frame: av.VideoFrame) -> list[tuple[Array, int]]:
    """Return views of a planar frame's Y, U and V as stored, each with its black level."""
    extra_bits = bit_depth(frame) - 8
    is_full_range = frame.color_range == ColorRange.JPEG or "yuvj" in frame.format.name
    planes = []
    for plane, black in zip(frame.planes, (0 if is_full_range else 16, 128, 128), strict=True):
        values = np.frombuffer(memoryview(plane), "<u2" if extra_bits else "u1")
        planes.append((values.reshape(plane.height, -1)[:, : plane.width], black << extra_bits))
    return planes


def pad_frame(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Center a planar 4:2:0 frame on a larger one.

    A missing last row or column repeats the one before. Wider borders are black.
    """
    canvas = av.VideoFrame(width, height, frame.format.name)
    for tag in COLOR_TAGS:
        setattr(canvas, tag, getattr(frame, tag))
    left, top = (width - frame.width) // 4, (height - frame.height) // 4  # in chroma samples
    planes = zip((2, 1, 1), yuv_planes(frame), yuv_planes(canvas), strict=True)
    for scale, (pixels, black), (padded, _) in planes:
        even = np.pad(pixels, [(0, length % scale) for length in pixels.shape], "edge")
        padded[:] = black
        area = padded[top * scale :, left * scale :][: even.shape[0], : even.shape[1]]
        area[:] = even[: area.shape[0], : area.shape[1]]
    return canvas


def _side_data(frame: av.VideoFrame) -> Any:
    """Return `frame.side_data` without its reference cycle, which would keep the pixels alive."""
    return SideDataContainer(frame)  # type: ignore[call-arg]
