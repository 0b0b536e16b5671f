"""The page in a real browser, used with the mouse and the keyboard."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from facefront.media.images import Orientation
from facefront.media.video import read_frames

pytestmark = pytest.mark.slow

UP_TO_DATE, LAGGING = "The outputs are up to date", "not yet applied to 1 file"
# The picture's shape, and where the red pixels and the hidden mask are, as shares of the picture.
MEASURE = """
const canvas = document.querySelector("#canvas"), { width, height } = canvas;
const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
let x = 0, y = 0, count = 0;
for (let i = 0; i < width * height; i++) {
  if (data[4 * i] > 200 && data[4 * i + 1] < 80) {
    [x, y, count] = [x + (i % width), y + Math.floor(i / width), count + 1];
  }
}
const view = canvas.getBoundingClientRect();
const mask = document.querySelector(".mask.hidden").getBoundingClientRect();
return {
  aspect: view.width / view.height,
  red: [(x / count + 0.5) / width, (y / count + 0.5) / height],
  mask: [
    (mask.x + mask.width / 2 - view.x) / view.width,
    (mask.y + mask.height / 2 - view.y) / view.height,
  ],
};
"""


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)
        self.wait_for_frame(0)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def wait(self, condition):
        ignored = (NoSuchElementException, StaleElementReferenceException)
        return WebDriverWait(self.driver, 60, 0.05, ignored).until(lambda _: condition())

    def wait_for_text(self, selector, text):
        self.wait(lambda: text in self.find(selector).text)

    def wait_for_frame(self, number):
        self.wait(lambda: self.find(f'#picture[data-frame="{number}"]:not([hidden])'))

    def click(self, selector):
        self.wait(lambda: self.find(f"{selector}:not(:disabled)").click() or True)

    def press(self, keys):
        ActionChains(self.driver, 0).send_keys(keys).perform()

    def drag(self, start, end):
        """Drag between two points, in the pixels of a 160x96 scene."""
        overlay = self.find("#overlay")
        scale = overlay.rect["width"] / 160
        start, end = (((np.array(point) - (80, 48)) * scale).tolist() for point in (start, end))
        actions = ActionChains(self.driver, 0).move_to_element_with_offset(overlay, *start)
        actions.click_and_hold().move_to_element_with_offset(overlay, *end).release().perform()

    def apply(self):
        self.click("#apply")
        self.wait_for_text("#status", UP_TO_DATE)


@pytest.fixture
def page(browser, serve):
    yield Page(browser)
    browser.get("about:blank")
    # Script errors and refusals by the content security policy.
    assert not [e for e in browser.get_log("browser") if e["source"] in ("javascript", "security")]


def read_video(path):
    return [frame.rgb for frame in read_frames(Path(path))]


def test_one_click_keeps_the_prominent_face_and_undo_takes_it_back(page, serve, film, scene):
    film(Path("in/a.mp4"), [scene((10, 10, 14), (90, 30, 36))] * 10)
    page.open(serve())
    page.wait(lambda: page.find("#tracks .thumbnail.loaded") and page.find(".bar .loaded"))
    page.click("#tracks .row button.kept")
    page.wait_for_text("#status", LAGGING)
    page.click("#undo")
    page.wait_for_text("#status", UP_TO_DATE)
    page.press("k")
    page.wait_for_text("#status", LAGGING)
    page.driver.refresh()
    page.wait(lambda: page.find(".mask.kept"))
    page.apply()
    for rgb in read_video("out/a.mp4"):
        assert rgb[48, 108, 0] > 220
        assert rgb[17, 17].max() < 30


def test_a_missed_face_is_drawn_into_a_photo_whose_name_stays_text(page, serve, photo):
    name = "<img src=x onerror=alert(1)> &amp;.png"
    photo(name)
    photo("b.png")
    page.open(serve())
    assert page.find("#file-name").text == page.find("#files .name").text == name
    page.drag((130, 70), (100, 40))
    page.wait_for_text("#files .row", "edited")
    page.apply()
    pixels = np.array(Image.open(Path("out", name)))
    assert pixels[44:66, 104:126].max() == 0
    assert (pixels[:, :80] == 128).all()


@pytest.mark.parametrize("button", ["hold", "follow"])
def test_a_drawn_mask_is_carried_over_a_range_of_frames(page, serve, film, walk, button):
    film(Path("in/a.mp4"), walk)
    page.open(serve())
    page.press(Keys.RIGHT * 5)
    page.wait_for_frame(5)
    page.drag((60, 56), (84, 80))
    page.wait_for_text("#range", "only frame 5")
    for keys, last in ((Keys.LEFT * 3, 5), (Keys.RIGHT * 23, 25)):
        page.press(keys)
        page.wait_for_frame(2 if last == 5 else last)
        page.click(f"#{button}")
        page.wait_for_text("#range", f"frames 2 to {last}")
    page.apply()
    for number, rgb in enumerate(read_video("out/a.mp4")):
        x = 54 + 2 * (number if button == "follow" else 5)
        assert (rgb[60:76, x : x + 16].max() < 30) == (2 <= number <= 25)


def test_the_keyboard_leads_through_the_doubtful_candidates_of_all_files(page, serve, photo):
    for name in ("a.png", "c.png"):
        photo(name, (20, 20, 30, 0.1))
    photo("b.png", (20, 20, 30))
    page.open(serve())
    page.press("d")
    page.wait_for_text("#question", "2 left")
    page.press("n")
    page.wait(lambda: page.find("#file-name").text == "c.png" and page.find(".mask.selected"))
    page.press("y")
    page.wait_for_text("#notice", "All doubtful candidates are checked")
    page.wait_for_text("#status", LAGGING)
    page.apply()
    assert Image.open("out/a.png").getpixel((35, 35))[0] == 255
    assert Image.open("out/c.png").getpixel((35, 35)) == (0, 0, 0)


def test_masks_lie_on_the_faces_of_rotated_uneven_hevc_with_wide_pixels(page, serve, film, scene):
    def prepare(stream):
        stream.options = {"x265-params": "log-level=none:keyint=8"}
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_matrix(Orientation(swap=True, flip_x=True).display_matrix)

    times = np.random.default_rng(0).integers(5, 60, 24).cumsum().tolist()
    frames = [scene((20 + 4 * number, 30, 16)) for number in range(24)]
    film(Path("in/a.mp4"), frames, times, "libx265", sound="aac", prepare=prepare)
    page.open(serve())
    for keys, number in ((" ", 23), (Keys.LEFT * 9, 14), (Keys.RIGHT, 15)):
        page.press(keys)
        page.wait_for_frame(number)
        seen = page.driver.execute_script(MEASURE)
        assert seen["aspect"] == pytest.approx(96 / 240, abs=0.01)
        assert seen["red"] == pytest.approx([1 - 38 / 96, (28 + 4 * number) / 160], abs=0.008)
        assert seen["mask"] == pytest.approx(seen["red"], abs=0.04)  # it has more padding above


def test_a_failed_apply_and_a_missing_original_are_said(page, serve, photo):
    photo("a.png", (20, 20, 30))
    page.open(serve())
    page.click("#tracks button.kept")
    page.wait_for_text("#status", LAGGING)
    Path("in/a.png").unlink()
    page.click("#apply")
    page.wait_for_text("#notice", "a.png")
    assert LAGGING in page.find("#status").text
    page.driver.refresh()
    page.wait_for_text("#stage", "the original is missing")


def test_a_long_list_builds_only_the_rows_in_view(page, serve, photo):
    for number in range(60):
        photo(f"{number:02}.png")
    page.open(serve())
    assert len(page.driver.find_elements("css selector", "#files .row")) < 20
    page.find("#search").send_keys("59", Keys.DOWN)
    page.wait_for_text("#file-name", "59.png")
