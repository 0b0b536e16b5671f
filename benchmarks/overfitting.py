"""Remedies for evolution's overfitting: one evolution each, and the reference given the same."""

import numpy as np

from benchmarks import harness
from facefront.classify.evolve.options import StudyOptions
from facefront.classify.evolve.study import best_reference
from facefront.network.experiment import LabeledRows, PaperExperiment
from facefront.network.front import RatedNetwork, choose_network
from facefront.network.options import NetworkSettings
from facefront.network.paper_search import PaperProblem, evolve_paper
from facefront.network.rprop import train_rprop

PAGE = "results/evolution.md"
DECAYS = (0, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
SIZES = (13, 26)
SEED = 0


class SelectedOnVal(PaperProblem):
    def selection_errors(self, iterate):
        return iterate.val


def choose_decay(samples: LabeledRows) -> float:
    """By the median error on val of the starting networks, trained as evolution trains them."""
    experiment = PaperExperiment(samples, NetworkSettings(), SEED)
    train, val = experiment.problem.train, experiment.problem.val
    starts = experiment.starts(SEED)
    errors = [
        np.median(
            [train_rprop(start, train, val, 100, decay)[0].val.error_rate for start in starts]
        )
        for decay in DECAYS
    ]
    row = ["Error on `val`", *(f"{error:.2%}" for error in errors)]
    harness.write_table(PAGE, "decay", ["Weight decay", *map(str, DECAYS)], [row])
    return DECAYS[int(np.argmin(errors))]


def evolved(experiment: PaperExperiment, problem: PaperProblem) -> list[str]:
    """For each of SIZES, the best network on test of at most that size."""
    archive = evolve_paper(experiment.starts(SEED), problem, seed=SEED).archive
    front = [experiment.evaluate(each.network) for each in archive]
    chosen = [front[choose_network(front, size, None)] for size in SIZES]
    return [f"{errors_of(each)} ({each.hidden} units)" for each in chosen]


def errors_of(network: RatedNetwork) -> str:
    return f"{network.error['test']:.1%} / **{network.error['extern']:.1%}**"


def main() -> None:
    patches = np.load(harness.parser(__doc__).parse_args().data / "patches20.npz")
    samples = LabeledRows(patches["X"].reshape(-1, 400), patches["y"], (20, 20), patches["split"])
    decay = choose_decay(samples)
    remedies = {
        "None: the paper's method": NetworkSettings(),
        f"`--weight-decay {decay}`": NetworkSettings(weight_decay=decay),
        "`--augment 1`": NetworkSettings(augment=1),
        "Both": NetworkSettings(weight_decay=decay, augment=1),
    }
    rows = []
    for name, recipe in remedies.items():
        experiment = PaperExperiment(samples, recipe, SEED)
        rows.append([name, *evolved(experiment, experiment.problem)])
        print(rows[-1], flush=True)
    plain = PaperExperiment(samples, NetworkSettings(), SEED)
    rows.append(["Selection on `val` alone", *evolved(plain, SelectedOnVal(**vars(plain.problem)))])
    header = ["Remedy", *(f"At most {size} units" for size in SIZES)]
    harness.write_table(PAGE, "remedies", header, rows)

    helped = PaperExperiment(samples, remedies["Both"], SEED)
    row = ["Both", errors_of(best_reference(helped, StudyOptions(data=None, out="")))]
    harness.write_table(PAGE, "helped", ["Remedy", "The reference, 52 units"], [row])


if __name__ == "__main__":
    main()
