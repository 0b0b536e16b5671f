"""`serve_review`: the local server of the review page, and who may talk to it."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from facefront.anonymization.review.routes import create_routes
from facefront.anonymization.review.session import ReviewSession
from facefront.anonymization.review_folder import ReviewFolder
from facefront.base.errors import InputError
from facefront.base.options import PathLike

_ADDRESS = "127.0.0.1"
_HOST_NAMES = (_ADDRESS, "localhost")
_HEADERS = [
    ("Cache-Control", "no-store"),  # the frames show faces
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),  # the path holds the token
    ("X-Content-Type-Options", "nosniff"),
]


@dataclass
class ReviewServer:
    """What `serve_review` yields. Its docstring describes the fields."""

    url: str
    unapplied: list[str]


@contextmanager
def serve_review(out: PathLike, *, port: int = 0) -> Iterator[ReviewServer]:
    """Serve the page on which to check and edit a run of `anonymize`, during a ``with`` block.

    The page shows the originals. Only this computer can reach it, and only with the token in `url`.

    Parameters
    ----------
    out
        The run's output folder, or its review folder.
    port
        The port to listen on. By default it is any free one.

    Yields
    ------
    url : str
        The page's address.
    unapplied : list of str
        Once the block has ended, the files whose outputs lack some of their saved edits.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import anonymize, sample_photo, serve_review
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> _ = anonymize("crew.jpg", "public")
    >>> with serve_review("public") as server:
    ...     server.url.startswith("http://127.0.0.1:")  # open it, and wait here
    True
    >>> server.unapplied
    []
    """
    session, token = ReviewSession(ReviewFolder(out)), secrets.token_urlsafe(24)
    if not session.run.names:
        raise InputError(f"the run in {out} wrote no file, so there is nothing to review")
    app = Starlette(routes=[Mount(f"/{token}", routes=create_routes(session))])
    config = uvicorn.Config(
        _guard(app, token),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
    )
    with _listen(port) as listener:
        server = uvicorn.Server(config)
        result = ReviewServer(f"http://{_ADDRESS}:{listener.getsockname()[1]}/{token}/", [])
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield result
        finally:
            server.should_exit = True
            session.stop()
            thread.join()
            result.unapplied = session.run.pending()


def _listen(port: int) -> socket.socket:
    """Listen on a port of the loopback address, or raise `InputError`."""
    try:
        listener = socket.create_server((_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port}: name another `port`") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each frame waits 40 ms
    return listener


def _guard(app: ASGIApp, token: str) -> ASGIApp:
    """Wrap an app so that it answers only the holder of `token`, and no other site's page.

    The check of Host stops a site whose name has been pointed at this computer. Any port passes,
    so that an SSH tunnel works.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on to the app, or refuse it."""
        headers = Headers(scope=scope)
        host, given = headers.get("host", ""), scope["path"].removeprefix("/").partition("/")[0]
        is_allowed = (
            secrets.compare_digest(given.encode(errors="replace"), token.encode())
            and host.partition(":")[0] in _HOST_NAMES
            and headers.get("origin") in (None, f"http://{host}")
        )
        refusal = PlainTextResponse("Open the address that facefront review printed.", 403)
        await (app if is_allowed else refusal)(scope, receive, send)

    return guarded
