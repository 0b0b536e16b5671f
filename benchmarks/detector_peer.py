"""Run one of OpenCV's detectors on an .npz of grey pictures, on one thread, and print JSON.

It needs only OpenCV, so that `benchmarks.detector` can start it under each version's own Python.
"""

import json
import sys
from functools import partial

import cv2
import numpy as np

from benchmarks.harness import seconds


def haar(_model):
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")

    def find(picture):
        boxes, neighbours = cascade.detectMultiScale2(picture, 1.1, 1, minSize=(20, 20))
        return np.column_stack([boxes, neighbours]) if len(boxes) else []

    return lambda picture: partial(find, picture)


def yunet(model):
    network = cv2.FaceDetectorYN.create(model, "", (320, 320), score_threshold=0.3)

    def find(picture):
        _, faces = network.detect(picture)
        return [] if faces is None else faces[:, [0, 1, 2, 3, -1]]

    def prepare(picture):
        network.setInputSize(picture.shape[::-1])
        return partial(find, cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR))

    return prepare


def main(name, pictures, model):
    cv2.setNumThreads(1)
    prepare = {"haar": haar, "yunet": yunet}[name](model)
    found, times = {}, []
    for file, picture in np.load(pictures).items():
        find = prepare(picture)
        found[file] = np.asarray(find(), float).tolist()  # also warms it up for this size
        times.append(seconds(find))
    print(json.dumps({"version": cv2.__version__, "seconds": times, "found": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
