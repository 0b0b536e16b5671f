"""Gabor features of LFW faces, beside a loop over `skimage.filters.gabor` with as many filters."""

from functools import partial

import numpy as np
from skimage.filters import gabor

from benchmarks.harness import parser, seconds, write_table
from facefront import GaborFeatures
from facefront.classify.framing import learn_alignment, read_windows
from facefront.classify.tune.run import DEFAULT_WINDOW
from facefront.data.reading import read_data

FACES = 4000
PEER_FACES = 8

# Wavelength, envelope in wavelengths, orientations: the default bank of `GaborFeatures`.
BANK = [(3, 0.56, 8), (5, 0.56, 8), (8, 0.56, 8), (8, 0.35, 4)]


def skimage_loop(windows):
    """Filter the windows. The peer is spared the pooling and normalization that we also do."""
    for window in windows.astype(np.float32):
        for wavelength, envelope, orientations in BANK:
            sigma = envelope * wavelength
            for angle in np.arange(orientations) * np.pi / orientations:
                gabor(window, 1 / wavelength, angle, sigma_x=sigma, sigma_y=sigma)


def main():
    data = parser(__doc__).parse_args().data
    faces = read_data(data / "lfw" / "train.csv").take(np.arange(FACES))
    _, windows = read_windows(faces, learn_alignment(faces, DEFAULT_WINDOW))

    peer = seconds(partial(skimage_loop, windows[:PEER_FACES]), repeats=2) / PEER_FACES
    times = {f"`skimage.filters.gabor`, 1 thread (timed on {PEER_FACES} faces)": peer}
    for jobs, threads in ((1, "1 thread"), (2, "2 threads")):
        transform = partial(GaborFeatures(n_jobs=jobs).fit_transform, windows)
        times[f"`GaborFeatures`, {threads}"] = seconds(transform, repeats=3) / FACES
    rows = [[name, f"{time * 1000:.3g}", f"{peer / time:,.0f}x"] for name, time in times.items()]
    write_table("results/tune.md", "gabor", ["Method", "ms a face", "Speed"], rows)


if __name__ == "__main__":
    main()
