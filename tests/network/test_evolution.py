from dataclasses import replace

import numpy as np
import pytest

from facefront.evolution.state import non_dominated_indices, objective_matrix
from facefront.network.options import NetworkSettings
from facefront.network.paper_search import (
    PaperIndividual,
    PaperProblem,
    PaperState,
    evolve_paper,
    prune_units,
    scalar_fitness,
    train_reference,
)
from facefront.network.passes import SampleBlocks
from facefront.network.rprop import iterate_rprop
from facefront.network.topologies import dense_network
from facefront.runs.plain import to_plain
from facefront.runs.records import read_record, write_record


def problem_with(**settings):
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 12))
    positive = rows[:, 0] * rows[:, 5] > 0
    train, val = SampleBlocks(rows[:250], positive[:250]), SampleBlocks(rows[250:], positive[250:])
    defaults = {"population": 6, "generations": 9, "iterations": 30}
    return PaperProblem(train, val, (3, 4), NetworkSettings(**defaults | settings))


STARTS = [dense_network(12, 5, np.random.default_rng(seed)) for seed in range(3)]


@pytest.mark.parametrize("selection", ["nsga2", "scalar"])
def test_a_seed_gives_one_result_for_any_jobs_and_across_a_resume(selection, tmp_path):
    problem = problem_with(selection=selection)
    whole = evolve_paper(STARTS, problem, seed=1, jobs=1)
    np.testing.assert_equal(
        to_plain(evolve_paper(STARTS, problem, seed=1, jobs=4)), to_plain(whole)
    )

    shorter = replace(problem, settings=replace(problem.settings, generations=3))
    write_record(tmp_path / "state", "state", evolve_paper(STARTS, shorter, seed=1, jobs=2))
    resumed = evolve_paper(
        STARTS, problem, seed=1, resume=read_record(tmp_path / "state", "state", PaperState)
    )
    np.testing.assert_equal(to_plain(resumed), to_plain(whole))

    other = evolve_paper(STARTS, problem, seed=2, jobs=1)
    assert not np.array_equal(other.history.iterations, whole.history.iterations)


@pytest.mark.parametrize("selection", ["nsga2", "scalar"])
def test_probabilities_change_every_fourth_generation(selection):
    history = evolve_paper(STARTS, problem_with(selection=selection), seed=0, jobs=1).history
    assert np.flatnonzero(np.diff(history.probabilities, axis=0).any(axis=1)).tolist() == [3, 7]


def test_scalar_fitness_on_a_worked_case():
    network = dense_network(3, 2, np.random.default_rng(0))
    expected = 5 * 4 + 0.1 + 0.05 * 2 + 0.001 * 11
    assert scalar_fitness(PaperIndividual(network, 2, 0.04, 0.1)) == pytest.approx(expected)


def test_the_operator_that_lowers_the_fitness_gains():
    """On blank data only size can improve. Equation 6 as printed would reward adding units."""
    blank = SampleBlocks(np.zeros((10, 12)), np.ones(10, bool))
    start = replace(dense_network(12, 60, np.random.default_rng(0)), biases=np.full(61, 9, "f4"))
    settings = NetworkSettings(population=10, generations=12, selection="scalar", iterations=0)
    state = evolve_paper([start], PaperProblem(blank, blank, None, settings), seed=0, jobs=1)
    add_node, delete_node = state.adaptation.probabilities[2:4]
    assert delete_node > 0.3 > 0.15 > add_node


@pytest.mark.parametrize("selection", ["nsga2", "scalar"])
def test_the_archive_is_the_front_of_all_parents_so_far(selection):
    states = []
    last = evolve_paper(
        STARTS, problem_with(selection=selection), seed=0, jobs=1, on_step=states.append
    )
    assert [state.generation for state in states] == list(range(10))
    assert len(last.parents) == 6
    for points in (
        np.concatenate([objective_matrix(state.parents) for state in states]),
        last.history.archived[:, 1:],
    ):
        np.testing.assert_array_equal(
            objective_matrix(last.archive), points[non_dominated_indices(points)]
        )


def test_children_keep_what_they_learn_and_improve_on_the_founders(evaluate_errors):
    problem = replace(problem_with(generations=25, cost="connections"), hidden_price=10)
    state = evolve_paper(STARTS, problem, seed=0, jobs=1)
    for each in state.archive:
        assert each.cost == each.network.connections + 10 * each.network.hidden
        n_errors = sum(
            evaluate_errors(each.network, part).n_errors for part in (problem.train, problem.val)
        )
        assert each.error == n_errors / 400
    assert state.archive[-1].error < min(each.error for each in state.founders) / 2
    assert state.archive[0].cost < state.founders[0].cost / 2


def test_long_training_keeps_the_iteration_with_the_fewest_mistakes(evaluate_errors):
    problem = problem_with()
    iterates = iterate_rprop(STARTS[0], problem.train, problem.val, 80)
    n_errors = [iterate.val.n_errors for iterate in iterates]
    fewest, network = train_reference(problem, STARTS[0], 80)
    assert fewest == min(n_errors) == evaluate_errors(network, problem.val).n_errors


def test_pruning_drops_the_weakest_unit_first_and_ends_with_none():
    # Only the second unit sees the one input that matters.
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (50, 2))
    patterns = SampleBlocks(rows, rows[:, 1] > 0)
    start = dense_network(2, 2, np.random.default_rng(0))
    start = start.with_parameters(np.float32([1, 0, 0, -1, 0, 0, 0, 0.5, -2]))
    front = prune_units(
        PaperProblem(patterns, patterns, None, NetworkSettings(iterations=0)),
        start,
    )
    assert [(each.network.hidden, each.error > 0) for each in front] == [(0, True), (1, False)]
