import numpy as np
import pytest
from PIL import Image

from facefront.convnet.training import plan
from facefront.convnet.training.dataset import ensure_validation_split
from facefront.convnet.training.trainer import one_torch_thread
from facefront.data.boxes import read_boxes

COLORS = {"red": (220, 20, 20), "blue": (20, 20, 220)}


@pytest.fixture(autouse=True)
def _one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """A CSV of images with a red and a blue square each, marked left and right."""
    folder, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    rows = ["file,x,y,width,height,class,left_x,left_y,right_x,right_y"]
    for number in range(20):
        pixels = rng.integers(90, 150, (96, 96, 1), np.uint8).repeat(3, axis=2)
        for left, name in zip((0, 48), rng.permutation(list(COLORS)), strict=True):
            side, x, y = rng.integers(20, 32), left + rng.integers(16), rng.integers(60)
            pixels[y : y + side, x : x + side] = COLORS[name]
            marks = f"{x + side / 4},{y + side / 2},{x + 3 * side / 4},{y + side / 2}"
            rows.append(f"{number}.png,{x},{y},{side},{side},{name},{marks}")
        Image.fromarray(pixels).save(folder / f"{number}.png")
    (folder / "boxes.csv").write_text("\n".join(rows))
    return folder / "boxes.csv"


@pytest.fixture
def untrained(squares):
    """A narrow untrained network for the squares, and its training data."""
    rng, settings = np.random.default_rng(0), plan.TrainSettings(input_size=96, width=0.3)
    dataset = ensure_validation_split(read_boxes(squares), rng)
    scaling = plan.choose_scaling(dataset, settings, None)
    data = plan.load_training_data(dataset, scaling, settings, rng)
    return plan.build_initial_network(dataset, scaling, settings, None, data, rng), data
