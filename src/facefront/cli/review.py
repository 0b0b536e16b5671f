"""`facefront review`."""

import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import facefront
from facefront.cli.messages import say


def review(
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="The --out of anonymize, or its review folder.")
    ],
    port: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes any free one."),
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the page's address.")
    ] = False,
) -> None:
    """Check and edit the masks of anonymize in a browser, and apply the edits."""
    with facefront.serve_review(out, port=port) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        say("The review page is at this address, on this computer only. Press Ctrl-C when done.")
        if not no_browser:  # on a thread, since some browsers do not return until they close
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        while True:
            time.sleep(1)
    if server.unapplied:
        say(
            f"warning: edits are saved but not applied to {len(server.unapplied):,} of the files "
            f"in {out}. Before you publish, run review again and press Apply."
        )
