"""On the face patches: few units beside the 52-unit reference, and what the paper's search learns.

Each result is kept in runs/small-models, as those of `small_models` are.
"""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.small_models import PAGE, cached
from facefront.network.experiment import LabeledRows, make_experiment
from facefront.network.front import choose_network
from facefront.network.options import NetworkSettings
from facefront.network.passes import predict_classes, predict_scores
from facefront.network.topologies import fan_in_scaled_network, random_weights, reference_fields

SEED = 0
SHAPE = (20, 20)
RETRAININGS = 9
REFERENCE_TRAININGS = 3
PAPER_GENERATIONS = 30


def row_of(name, rated):
    parts = (f"{rated.error[part]:.2%}" for part in ("test", "extern"))
    return [name, rated.hidden, f"{rated.weights:,}", *parts]


def few_units(samples, augment):
    """The default search within 13 units, and the reference topology on the same rows and loss."""
    experiment = make_experiment(
        samples, NetworkSettings.from_arguments({"cost": "hidden", "augment": augment}), SEED
    )
    start = time.process_time()
    state = experiment.evolve(jobs=1)
    front, seconds = experiment.front(state), time.process_time() - start
    mask = np.array([field.mask(SHAPE) for field in 2 * reference_fields(SHAPE)])
    rng, decay = np.random.default_rng(SEED), state.founders[0].decay
    references = [
        experiment.problem.train(
            fan_in_scaled_network(mask, 2, rng, direct=False), factor * decay, 150
        )[0]
        for factor in (0.1, 0.3, 1)
        for _ in range(REFERENCE_TRAININGS)
    ]
    rated = [experiment.evaluate(each.network) for each in references]
    command = f"`--cost hidden --max-cost 13 --augment {augment}`, in {seconds:.0f} s"
    return [
        row_of(command, front[choose_network(front, 13, None)]),
        row_of("The reference, on the same loss", min(rated, key=lambda each: each.error["test"])),
    ]


def error_rate(network, samples):
    return np.mean(predict_classes(predict_scores(network, samples.rows())) != samples.labels)


def what_selection_learns(samples):
    """Median errors of the starts, of the survivors, and of their topologies with new weights."""
    experiment = make_experiment(samples, NetworkSettings(generations=PAPER_GENERATIONS), SEED)
    state, rng = experiment.evolve(jobs=1), np.random.default_rng(SEED)
    best = [
        each.network for each in sorted(state.parents, key=lambda each: each.error)[:RETRAININGS]
    ]
    blank = [each.with_parameters(random_weights(each.connections, rng)) for each in best]
    groups = {
        "The trained starting networks": [each.network for each in state.founders],
        f"The {RETRAININGS} fittest after {PAPER_GENERATIONS} generations": best,
        "Their topologies, trained from new weights": [
            experiment.problem.train_network(each)[0].network for each in blank
        ],
    }
    parts = [experiment.sample_blocks(part) for part in ("train", "val", "test", "extern")]
    return [
        [name, f"{np.median([each.hidden for each in networks]):.0f}"]
        + [f"{np.median([error_rate(each, part) for each in networks]):.1%}" for part in parts]
        for name, networks in groups.items()
    ]


def read_samples(data):
    patches = np.load(data / "patches20.npz")
    return LabeledRows(patches["X"].reshape(-1, 400), patches["y"], SHAPE, patches["split"])


def main():
    samples = read_samples(harness.parser(__doc__).parse_args().data)
    threadpool_limits(1)
    rows = cached("patches-13", few_units, samples, 1)
    harness.write_table(
        PAGE, "thirteen", ["Network", "Units", "Weights", "`test`", "`extern`"], rows
    )
    rows = cached("patches-selection", what_selection_learns, samples)
    header = ["Median of", "Units", "`train`", "`val`", "`test`", "`extern`"]
    harness.write_table(PAGE, "selection", header, rows)


if __name__ == "__main__":
    main()
