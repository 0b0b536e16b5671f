from dataclasses import dataclass

import numpy as np

from facefront.evolution.loop import Evolution, Operator
from facefront.evolution.state import EvolutionState, objective_matrix
from facefront.runs.plain import to_plain
from facefront.runs.records import read_record, write_record

VALUES = np.array([0.5, 0.0, 0.3, 0.0, 0.2])


@dataclass(frozen=True)
class Basket:
    items: tuple[int, ...]
    cost: float
    error: float


def evaluated(items):
    return Basket(items, len(items), round(1 - VALUES[list(items)].sum(), 6))


OPERATORS = [
    Operator("add", "add", lambda items, rng: tuple({*items, int(rng.integers(5))})),
    Operator("drop", "drop", lambda items, rng: tuple({*items} - {int(rng.integers(5))})),
]
EVOLUTION = Evolution(OPERATORS, population=6)


def evolved(state, generations, children=6):
    for _ in range(generations):
        plans = EVOLUTION.ask(state)[:children]
        baskets = [evaluated(plan.mutate(plan.parent.items, OPERATORS)) for plan in plans]
        state = EVOLUTION.tell(state, plans, baskets)
    return state


def test_the_front_of_a_knapsack_is_found_also_when_generations_are_cut_short():
    for children in (6, 4):
        state = evolved(EVOLUTION.start([evaluated((1, 3))], seed=0), 40, children)
        assert objective_matrix(state.archive).tolist() == [[0, 1], [1, 0.5], [2, 0.2], [3, 0]]


def test_a_stored_state_of_any_individuals_goes_on_as_if_never_stopped(tmp_path):
    start = EVOLUTION.start([evaluated((1, 3))], seed=0)
    write_record(tmp_path / "state", "state", evolved(start, 3))
    stored = read_record(tmp_path / "state", "state", EvolutionState[Basket])
    np.testing.assert_equal(to_plain(evolved(stored, 5)), to_plain(evolved(start, 8)))
