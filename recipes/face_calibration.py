"""Finishing a trained face network: int8, and confidences fitted on all the held-out images."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import log_loss

from benchmarks.wider import average_precisions, outcomes
from facefront.compute.threads import open_threads
from facefront.convnet.context import apply_context
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.convnet.training.quantization import calibrate_int8
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.detection.detections import score_to_logit
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

CROWD_WEIGHT = 0.8
SIZE_WEIGHT = 0.45
MIN_RAW_CONFIDENCE = 0.1  # of a candidate that the calibration is fitted to
MIN_CONFIDENCE = 2e-4  # of any candidate, once calibrated
MIN_HEIGHTS = (60, 25, 10)  # pixels, of the faces that count in each held-out AP


def calibrate(network, held_out, data, jobs):
    """Return `network` as it ships: in int8, with context, and with calibrated confidences."""
    raw = replace(network, min_confidence=MIN_RAW_CONFIDENCE)
    with open_threads(jobs) as threads:
        found = threads.map(lambda im: raw.predict(read_rgb(im.path), Limits()), held_out)
    slope, offset = fit_platt_scaling(found, held_out)
    network = ConvNetIndividual(network, 0, 0, slope, offset).calibrated_network()
    network = calibrate_int8(network, MosaicLoader(data, network.scaling, np.random.default_rng(0)))
    settings = {"crowd_weight": CROWD_WEIGHT, "size_weight": SIZE_WEIGHT}
    return replace(network, min_confidence=MIN_CONFIDENCE, **settings)


def fit_platt_scaling(found, images):
    """Fit the slope and offset of the logits that make confidences right after `apply_context`."""
    labeled = []
    for detections, image in zip(found, images, strict=True):
        faces = np.column_stack([image.boxes, np.repeat(~image.ignored[:, None], 3, axis=1)])
        results = outcomes(np.column_stack(tuple(detections)), faces)[:, 0]
        is_known = ~np.isnan(results)
        labeled.append(replace(detections[is_known], classes=results[is_known].astype(int)))

    def loss(parameters):
        """Return the log loss. A detection's class, which survives sorting, is 1 for a face."""
        rescored = []
        for detections in labeled:
            logits = parameters[0] * score_to_logit(detections.scores) + parameters[1]
            scaled = replace(detections, scores=np.logaddexp(0, logits))
            rescored.append(apply_context(scaled, CROWD_WEIGHT, SIZE_WEIGHT))
        truth = np.concatenate([detections.classes for detections in rescored])
        confidences = np.concatenate([detections.confidences for detections in rescored])
        return log_loss(truth, confidences, labels=[0, 1])

    options = {"bounds": [(0.5, 5), (-5, 5)], "options": {"xatol": 0.02}}
    return minimize(loss, [3.0, -0.5], method="Nelder-Mead", **options).x.tolist()


def held_out_precisions(detector, images):
    """Return the AP by WIDER FACE's rule for faces from each of `MIN_HEIGHTS`."""
    found, faces = {}, {}
    for image in images:
        found[image.path] = np.column_stack(tuple(detector.detect(image.path, threshold=0)))
        counts = (image.boxes[:, 3:] >= MIN_HEIGHTS) & ~image.ignored[:, None]
        faces[image.path] = np.column_stack([image.boxes, counts])
    return average_precisions(found, faces)
