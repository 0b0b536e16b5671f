"""What the page can ask for. A file is named by its index in the run, and never by a path."""

import json
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from facefront.anonymization.hiding import hide_regions
from facefront.anonymization.review import sound
from facefront.anonymization.review.session import EditOutcome, JobStopped, OpenFile, ReviewSession
from facefront.base.errors import InputError
from facefront.media.image_writer import encode_image
from facefront.media.images import Plane

_Json: TypeAlias = dict[str, Any]

_PAGE_FOLDER = Path(__file__).with_name("page")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MAX_SIZE = 8192  # pixels along the longer side of a frame that is sent
_THUMBNAIL_SIZE = 160  # pixels
_JPEG_QUALITY = 88


def create_routes(session: ReviewSession) -> list[Route]:
    """Return the routes of the page's own files and of its requests."""
    api, file = ReviewApi(session), "/api/files/{index:int}"
    track = file + "/tracks/{track:int}"
    routes = [
        _route("GET", "/api/run", api.describe_run),
        _route("GET", "/api/status", api.describe_status),
        _route("GET", file, api.describe_file),
        _route("GET", file + "/frames/{number:int}", api.render_frame),
        _route("GET", file + "/sound/{chunk:int}", api.read_sound),
        _route("GET", track + "/thumbnail", api.render_thumbnail),
        _route("POST", file + "/tracks", api.draw),
        _route("POST", track, api.mark),
        _route("POST", track + "/remove", api.remove),
        _route("POST", track + "/extend", api.extend),
        _route("POST", "/api/undo", api.undo),
        _route("POST", "/api/apply", api.apply),
        _route("POST", "/api/stop", api.stop),
    ]
    for path in _PAGE_FOLDER.iterdir():
        if path.suffix in _MEDIA_TYPES:
            response = Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])
            routes.append(Route("/" + path.name.removeprefix("index.html"), response))
    return routes


def _route(method: str, path: str, handler: Callable[..., _Json | Response]) -> Route:
    """Route a path to a handler, which runs on a thread.

    It takes the path's parameters as keywords, and the query or JSON body as `values`.
    """

    async def endpoint(request: Request) -> Response:
        """Call the handler, and turn a failure that the user can act on into its message."""
        try:
            values = await request.json() if method == "POST" else request.query_params
            answer = await run_in_threadpool(handler, values=values, **request.path_params)
        except JobStopped:
            return Response("The work was stopped.", 409, media_type="text/plain")
        except (InputError, OSError) as error:
            return Response(str(error).encode(errors="replace"), 409, media_type="text/plain")
        except json.JSONDecodeError:
            raise HTTPException(400, "the body must be JSON") from None
        if isinstance(answer, Response):
            return answer
        # Escaped to ASCII, since a file's name may not be valid UTF-8.
        return Response(json.dumps(answer), media_type="application/json")

    return Route(path, endpoint, methods=[method])


def _read(values: Any, key: str, convert: Callable[[Any], Any]) -> Any:
    """Return a value of a request as `convert` gives it, or refuse the request."""
    try:
        return convert(values[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise HTTPException(400, f"{key} is missing or malformed") from None


class ReviewApi:
    """Translates between the page's requests and a session."""

    def __init__(self, session: ReviewSession) -> None:
        """Store the review `session` that the page's requests act on."""
        self._session, self._run = session, session.run

    def describe_run(self, values: Any) -> _Json:
        """Return the run's files with their counts, and what it left out."""
        self._session.refresh()
        counts = map(self._session.count_tracks, range(len(self._run.names)))
        return {
            "name": self._run.out.name,
            "shape": self._run.options.shape,
            "errors": self._run.errors,
            "sample_rate": sound.SAMPLE_RATE,
            "chunk_time": sound.CHUNK_TIME,
            "files": [
                {"name": name, "hidden": hidden, "doubtful": doubtful}
                for name, (hidden, doubtful) in zip(self._run.names, counts, strict=True)
            ],
        }

    def describe_status(self, values: Any = None) -> _Json:
        """Return the pending files, whether there is an edit to undo, and the running job."""
        job, pending = self._session.job, sorted(self._session.pending)
        return {"pending": pending, "can_undo": self._session.can_undo, "job": job and vars(job)}

    def describe_file(self, index: int, values: Any = None) -> _Json:
        """Return a file's length and tracks. `seconds` has the first frame of each second."""
        info, table, original = self._open(index)
        times = info.times if info.frame_count > 1 else []
        duration = times[-1] + (times[-1] - times[0]) / (len(times) - 1) if times else 0
        return {
            "frames": info.frame_count,
            "duration": duration,
            "seconds": [bisect_left(times, second) for second in range(int(duration) + 1)],
            "has_sound": original.has_sound,
            "tracks": [vars(track) for track in table.tracks.values()],
        }

    def render_frame(self, index: int, number: int, values: Any) -> Response:
        """Return a line of JSON with a frame's time and masks, followed by the frame as a JPEG.

        With `result`, the masks are rendered as in the output.
        """
        info, table, original = self._open(index)
        if number >= info.frame_count:
            raise HTTPException(404)
        frame, options = original.frame(number, "player"), self._run.options
        pixels = original.scale_down(frame, min(max(_read(values, "size", int), 1), _MAX_SIZE))
        masks = table.resolve(number)
        regions = self._run.regions([mask for mask, _ in masks], frame.shape)
        if values.get("result") == "1":
            hidden = regions[np.array([state == "hidden" for _, state in masks], np.bool_)]
            planes = [Plane(pixels[..., channel], 0) for channel in range(3)]
            hide_regions(planes, hidden, frame.shape, options.style, options.shape)
        header = {
            "number": number,
            "time": info.times[number] if info.times else 0,
            "height": frame.shape[0],
            "width": frame.shape[1],
            "masks": [
                {"track": mask.track, "state": state, "region": region}
                for (mask, state), region in zip(masks, regions.tolist(), strict=True)
            ],
        }
        jpeg = encode_image(Image.fromarray(pixels), "JPEG", quality=_JPEG_QUALITY)
        return Response(
            json.dumps(header).encode() + b"\n" + jpeg, 200, None, "application/x-frame"
        )

    def render_thumbnail(self, index: int, track: int, values: Any) -> Response:
        """Return a JPEG of a track where it is seen best."""
        _, table, original = self._open(index)
        if (summary := table.tracks.get(track)) is None:
            raise HTTPException(404)
        image = original.thumbnail(summary.best, np.array(summary.box), _THUMBNAIL_SIZE)
        return Response(encode_image(image, "JPEG", quality=_JPEG_QUALITY), media_type="image/jpeg")

    def read_sound(self, index: int, chunk: int, values: Any) -> Response:
        """Return some seconds of a video's sound, as float32 samples."""
        info, _, original = self._open(index)
        if not original.has_sound or chunk * sound.CHUNK_TIME > info.times[-1] + sound.CHUNK_TIME:
            raise HTTPException(404)
        samples = sound.read_sound(info.source, chunk)
        return Response(samples.tobytes(), media_type="application/octet-stream")

    def mark(self, index: int, track: int, values: Any) -> _Json:
        """Give a track the `state` that the request names."""
        self._open(index)
        return self._describe_edit(self._session.mark(index, track, _read(values, "state", str)))

    def remove(self, index: int, track: int, values: Any) -> _Json:
        """Delete a drawn track."""
        self._open(index)
        return self._describe_edit(self._session.remove(index, track))

    def draw(self, index: int, values: Any) -> _Json:
        """Hide the request's xywh `box` in its `frame` of file number `index`."""
        self._open(index)
        box = _read(values, "box", lambda box: np.array(box, np.float64).reshape(4).tolist())
        return self._describe_edit(self._session.draw(index, _read(values, "frame", int), box))

    def extend(self, index: int, track: int, values: Any) -> _Json:
        """Extend a hand-drawn box to the request's `frame`, following the face if `follow`."""
        self._open(index)
        frame, follow = _read(values, "frame", int), _read(values, "follow", bool)
        return self._describe_edit(self._session.extend(index, track, frame, follow))

    def undo(self, values: Any) -> _Json:
        """Take back the reviewer's latest change to a mask."""
        return self._describe_edit(self._session.undo())

    def apply(self, values: Any) -> _Json:
        """Render the pending files, and return how many were written and the errors."""
        written, errors = self._session.apply()
        return {"written": written, "errors": list(map(str, errors))}

    def stop(self, values: Any) -> _Json:
        """Tell the running job to stop."""
        self._session.stop()
        return {}

    def _open(self, index: int) -> OpenFile:
        """Open a file of the run, or refuse an index that it does not have."""
        if index >= len(self._run.names):
            raise HTTPException(404)
        return self._session.open(index)

    def _describe_edit(self, outcome: EditOutcome) -> _Json:
        """Return all that the page shows anew after an edit."""
        hidden, doubtful = self._open(outcome.file).table.count()
        return {
            "index": outcome.file,
            "track": outcome.track,
            "lost": outcome.lost,
            "summary": {"hidden": hidden, "doubtful": doubtful},
            "file": self.describe_file(outcome.file),
            "status": self.describe_status(),
        }
