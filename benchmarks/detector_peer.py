"""Run one of OpenCV's detectors on an .npz of gray images, on one thread, and print JSON.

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

    def find(image):
        boxes, neighbors = cascade.detectMultiScale2(image, 1.1, 1, minSize=(20, 20))
        return np.column_stack([boxes, neighbors]) if len(boxes) else []

    return lambda image: partial(find, image)


def yunet(model):
    network = cv2.FaceDetectorYN.create(model, "", (320, 320), score_threshold=0.3)

    def find(image):
        _, faces = network.detect(image)
        return [] if faces is None else faces[:, [0, 1, 2, 3, -1]]

    def prepare(image):
        network.setInputSize(image.shape[::-1])
        return partial(find, cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))

    return prepare


def main(name, images, model):
    cv2.setNumThreads(1)
    prepare = {"haar": haar, "yunet": yunet}[name](model)
    detections, times = {}, []
    for file, image in np.load(images).items():
        find = prepare(image)
        detections[file] = np.asarray(find(), float).tolist()  # also warms it up for this size
        times.append(seconds(find))
    print(json.dumps({"version": cv2.__version__, "seconds": times, "detections": detections}))


if __name__ == "__main__":
    main(*sys.argv[1:])
