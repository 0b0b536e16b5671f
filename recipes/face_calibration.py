"""Finishing the face networks: int8, and confidences fitted on all the held-out images."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import log_loss

from benchmarks.wider import average_precisions, outcomes
from facefront.convnet.context import apply_context
from facefront.convnet.pyramid import build_pyramid
from facefront.convnet.refiner import refine, size_discount
from facefront.convnet.runtime import ForwardPass
from facefront.convnet.training.quantization import calibrate_int8
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.detection.boxes import box_sizes
from facefront.detection.detections import confidence_to_score, score_to_logit
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

CONTEXT = {"crowd_weight": 0.8, "size_weight": 0.45}
MIN_RAW_CONFIDENCE = 0.1  # of a candidate that a scan's calibration is fitted to
MIN_CONFIDENCE = 2e-4  # of any candidate, once calibrated
CONFIDENCE = 0.5  # by default; 0.4 adds half as many false boxes again to uncrowded images
MIN_HEIGHTS = (60, 25, 10)  # pixels, of the faces that count in each held-out AP


def calibrate_scan(network, held_out, loader, threads):
    """Return a trained `network` in int8, with context, and with calibrated confidences."""
    raw, network = replace(network, min_confidence=MIN_RAW_CONFIDENCE), replace(network, **CONTEXT)

    def scan(image):
        detections = raw.predict(read_rgb(image.path), Limits())
        logits = score_to_logit(detections.scores)
        return detections, np.column_stack([logits, np.ones(len(logits))]), np.zeros(len(logits))

    slope, offset = fit_logits(network, threads.map(scan, held_out), held_out, [3.0, -0.5])
    network = quantize(network, slope, offset, loader)
    return replace(
        network, min_confidence=MIN_CONFIDENCE, threshold=confidence_to_score(CONFIDENCE)
    )


def attach_refiner(network, refiner, held_out, loader, threads):
    """Return a calibrated `network` with a trained `refiner`, weighing the two on `held_out`."""
    switched_off = dict.fromkeys([*CONTEXT, "max_rescored"], 0)
    scan_only = replace(network, min_confidence=network.min_refined_confidence, **switched_off)
    summed = replace(network, refiner=refiner, scan_weight=1.0)
    forward = partial(ForwardPass(refiner.layers, ()), threads=1, is_bgr=False)

    def scan(image):
        """Return what `fit_logits` needs. The terms are the scan's logit and the refiner's."""
        rgb = read_rgb(image.path)
        before = scan_only.predict(rgb, Limits())
        smaller = [pixels for _, pixels in build_pyramid(rgb, network.scaling, None, np.inf)]
        after = refine(before, summed, [rgb, *smaller], forward)
        logits, is_refined = score_to_logit(before.scores), after.scores != before.scores
        fixed = np.where(is_refined, size_discount(box_sizes(before.boxes)), logits)
        terms = [logits, score_to_logit(after.scores) - logits - fixed, np.ones(len(logits))]
        return after, np.column_stack(terms) * is_refined[:, None], fixed

    results = threads.map(scan, held_out)
    weight, slope, offset = fit_logits(network, results, held_out, [0.7, 0.7, 0])
    return replace(summed, refiner=quantize(refiner, slope, offset, loader), scan_weight=weight)


def fit_logits(network, results, images, start):
    """Fit the weights and the offset that make confidences right after `network`'s context.

    `results` holds each image's detections, their (n, k) terms, of which the last is the offset's,
    and an (n,) fixed part. A detection's logit is the weighted sum of its terms plus that part.
    """
    labeled = []
    for (detections, terms, fixed), image in zip(results, images, strict=True):
        faces = np.column_stack([image.boxes, np.repeat(~image.ignored[:, None], 3, axis=1)])
        truth = outcomes(np.column_stack(tuple(detections)), faces)[:, 0]
        is_known = ~np.isnan(truth)
        known = replace(detections[is_known], classes=truth[is_known].astype(int))
        labeled.append((known, terms[is_known], fixed[is_known]))
    if not any(detections for detections, _, _ in labeled):  # a network that is hardly trained
        return start

    def loss(parameters):
        """Return the log loss. A detection's class, which survives sorting, is 1 for a face."""
        rescored = []
        for detections, terms, fixed in labeled:
            scaled = replace(detections, scores=np.logaddexp(0, terms @ parameters + fixed))
            rescored.append(apply_context(scaled, network.crowd_weight, network.size_weight))
        truth = np.concatenate([detections.classes for detections in rescored])
        confidences = np.concatenate([detections.confidences for detections in rescored])
        return log_loss(truth, confidences, labels=[0, 1])

    bounds = [(0.2, 4)] * (len(start) - 1) + [(-5, 5)]
    simplex = start + 0.3 * np.eye(len(start) + 1, len(start))
    options = {"xatol": 0.02, "initial_simplex": simplex}
    return minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options).x.tolist()


def quantize(network, slope, offset, loader):
    """Fold a calibration into the heads, and make the network run and be stored in int8."""
    network = ConvNetIndividual(network, 0, 0, slope, offset).calibrated_network()
    layers = [replace(layer, weights=round_filters(layer.weights)) for layer in network.layers]
    return calibrate_int8(replace(network, layers=tuple(layers)), loader)


def round_filters(weights):
    """Round each filter to whole steps from -127 to 127, which a model file stores in a byte."""
    weights = weights.astype(np.float32)
    fractions, exponents = np.frexp(np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127)
    # Steps of so few bits make every product exact in float32.
    steps = np.ldexp(fractions.astype(np.float16).astype(np.float32), exponents)
    return np.rint(weights / np.maximum(steps, 1e-30)) * steps


def held_out_precisions(detector, images):
    """Return the AP by WIDER FACE's rule for faces from each of `MIN_HEIGHTS`."""
    found, faces = {}, {}
    for image in images:
        found[image.path] = np.column_stack(tuple(detector.detect(image.path, threshold=0, jobs=1)))
        counts = (image.boxes[:, 3:] >= MIN_HEIGHTS) & ~image.ignored[:, None]
        faces[image.path] = np.column_stack([image.boxes, counts])
    return average_precisions(found, faces)
