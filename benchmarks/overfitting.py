"""Remedies for evolution's overfitting: one evolution each, and the reference given the same."""

import numpy as np

from benchmarks import harness
from facefront.base.progress import ignore_progress
from facefront.classify.evolve.study import Protocol, Runner
from facefront.network.evolution import evolve
from facefront.network.experiment import PaperExperiment, Samples
from facefront.network.front import RatedNetwork, choose
from facefront.network.problem import EvolutionProblem, Individual
from facefront.network.recipe import Recipe
from facefront.network.training import RpropSettings, Trained, learn

PAGE = "results/evolution.md"
DECAYS = (0, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
SIZES = (13, 26)
SEED = 0


class SelectedOnVal(EvolutionProblem):
    def judge(self, trained: Trained) -> Individual:
        cost = self.settings.cost_of(trained.network)
        return Individual(trained.network, cost, trained.val.rate, trained.val.mean_square)


def choose_decay(samples: Samples) -> float:
    """By the median error on val of the starting networks, trained as evolution trains them."""
    experiment = PaperExperiment(samples, Recipe(), SEED)
    train, val = experiment.problem.train, experiment.problem.val
    starts = experiment.starts(SEED)
    errors = [
        np.median(
            [learn(start, train, val, RpropSettings(100, decay)).val.rate for start in starts]
        )
        for decay in DECAYS
    ]
    row = ["Error on `val`", *(f"{error:.2%}" for error in errors)]
    harness.write_table(PAGE, "decay", ["Weight decay", *map(str, DECAYS)], [row])
    return DECAYS[int(np.argmin(errors))]


def evolved(experiment: PaperExperiment, problem: EvolutionProblem) -> list[str]:
    """For each of SIZES, the best network on test of at most that size."""
    archive = evolve(experiment.starts(SEED), problem, seed=SEED).archive
    front = [experiment.rate(one.network) for one in archive]
    chosen = [front[choose(front, size, None)] for size in SIZES]
    return [f"{errors_of(one)} ({one.hidden} units)" for one in chosen]


def errors_of(network: RatedNetwork) -> str:
    return f"{network.error['test']:.1%} / **{network.error['extern']:.1%}**"


def main() -> None:
    patches = np.load(harness.parser(__doc__).parse_args().data / "patches20.npz")
    samples = Samples(patches["X"].reshape(-1, 400), patches["y"], (20, 20), patches["split"])
    decay = choose_decay(samples)
    remedies = {
        "None: the paper's method": Recipe(),
        f"`--weight-decay {decay}`": Recipe(weight_decay=decay),
        "`--augment 1`": Recipe(augment=1),
        "Both": Recipe(weight_decay=decay, augment=1),
    }
    rows = []
    for name, recipe in remedies.items():
        experiment = PaperExperiment(samples, recipe, SEED)
        rows.append([name, *evolved(experiment, experiment.problem)])
        print(rows[-1], flush=True)
    plain = PaperExperiment(samples, Recipe(), SEED)
    rows.append(["Selection on `val` alone", *evolved(plain, SelectedOnVal(**vars(plain.problem)))])
    header = ["Remedy", *(f"At most {size} units" for size in SIZES)]
    harness.write_table(PAGE, "remedies", header, rows)

    helped = Runner(
        PaperExperiment(samples, remedies["Both"], SEED), SEED, Protocol(), ignore_progress
    )
    row = ["Both", errors_of(helped.reference(jobs=None, scheduler=None))]
    harness.write_table(PAGE, "helped", ["Remedy", "The reference, 52 units"], [row])


if __name__ == "__main__":
    main()
