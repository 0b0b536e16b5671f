import numpy as np

from facefront.evolution.state import OperatorAdaptation
from facefront.network.paper_mutation import paper_operators


def test_each_group_starts_with_a_fifth():
    operators = paper_operators((20, 20))
    start = dict(
        zip(
            [o.name for o in operators],
            OperatorAdaptation.start([o.group for o in operators]).probabilities,
            strict=True,
        )
    )
    assert start.pop("delete-node") == start.pop("jog-weights") == 0.2
    assert list(start.values()) == [0.1] * 6


def test_probabilities_follow_equations_5_to_9_on_a_worked_case():
    adaptation = OperatorAdaptation.start("abcde")
    adaptation = adaptation.credit([[0], [0, 1], [2, 2]], np.array([3.0, 1.0, -5.0]))
    adaptation = adaptation.credit([[1], [2, 3]], np.array([0.0, 1.0])).end_cycle()
    # (5): q = 4/2, 1/2, 1/2, 1/1 and 0, which add up to 4. (8): 0.3 q / 4 + 0.7 * 0.2.
    np.testing.assert_allclose(adaptation.qualities, [0.29, 0.1775, 0.1775, 0.215, 0.14])
    # (9): 0.025 + (1 - 5 * 0.025) * those.
    expected = [0.27875, 0.1803125, 0.1803125, 0.213125, 0.1475]
    np.testing.assert_allclose(adaptation.probabilities, expected)

    adaptation = adaptation.credit([[0]], np.array([-1.0])).end_cycle()
    # A cycle without a benefit, (8): 0.3 / 5 + 0.7 * the last.
    np.testing.assert_allclose(adaptation.qualities, [0.263, 0.18425, 0.18425, 0.2105, 0.158])


def test_a_useless_operator_keeps_the_least_probability():
    adaptation = OperatorAdaptation.start("abcde")
    for _ in range(100):
        adaptation = adaptation.credit([[0], [1]], np.array([1.0, 0.0])).end_cycle()
    np.testing.assert_allclose(adaptation.probabilities, [0.9] + [0.025] * 4)
