"""The data of the SVM benchmarks."""

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import StandardScaler

from facefront import GaborFeatures
from facefront.classify.framing import BoxFraming, learn_alignment, read_windows
from facefront.classify.tune.run import DEFAULT_WINDOW


def sample(dataset, rows):
    return dataset.take(np.sort(np.random.default_rng(0).permutation(len(dataset))[:rows]))


def features(training, *others):
    """Each data set's features as `tune` makes them, aligned if there are landmarks."""
    datasets = [training, *others]
    if not training.has_images:
        scaler = StandardScaler().fit(training.features)
        return [scaler.transform(dataset.features) for dataset in datasets]
    if training.landmarks is None:
        framing = BoxFraming(DEFAULT_WINDOW)
    else:
        framing = learn_alignment(training, DEFAULT_WINDOW)
    return [
        GaborFeatures().fit_transform(read_windows(dataset, framing)[1]) for dataset in datasets
    ]


def gamma_range(X):
    """From 1/16 to 16 over the median squared distance."""
    rows = X[np.random.default_rng(0).permutation(len(X))[:500]]
    median = float(np.median(pairwise_distances(rows)[np.triu_indices(len(rows), 1)] ** 2))
    return 1 / 16 / median, 16 / median
