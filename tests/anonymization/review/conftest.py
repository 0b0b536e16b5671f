import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facefront import anonymize, serve_review

BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,800"
)


@pytest.fixture
def serve(finder):
    """Anonymize the folder "in" to "out" with the red finder, and return the page's address."""
    with ExitStack() as stack:

        def serve():
            anonymize("in", "out", model=finder, rotations=False, style="solid")
            return stack.enter_context(serve_review("out")).url

        Path("in").mkdir()
        yield serve


@pytest.fixture
def photo(scene):
    """Save a `scene` in the folder "in"."""
    return lambda name, *patches: Image.fromarray(scene(*patches)).save(Path("in", name))


@pytest.fixture
def walk(scene):
    """Frames with a still red patch, and a texture that no detector finds, moving 2 px a frame."""
    frames = [scene((10, 10, 20)) for _ in range(30)]
    texture = np.random.default_rng(0).integers(0, 180, (4, 4, 1)).repeat(6, 0).repeat(6, 1)
    for number, frame in enumerate(frames):
        frame[56:80, 50 + 2 * number : 74 + 2 * number] = texture
    return frames


@pytest.fixture(scope="session")
def browser():
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "the page's tests need chromium and chromedriver on PATH"
        )
    os.environ.update(SE_AVOID_STATS="true", SE_OFFLINE="true")  # Selenium must fetch nothing
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in BROWSER_FLAGS.split() + (["--no-sandbox"] if is_root else []):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver
