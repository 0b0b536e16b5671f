"""The decision values of the solvers that serve a grid, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.svm import SVC, SVR

from facefront.svm.folds import check_targets
from facefront.svm.search_cv.candidates import parse_grid
from facefront.svm.search_cv.decisions import Budget, FeatureSpace, FoldSolver
from facefront.svm.solver.path import Workspace

WORKSPACE = Workspace()  # shared, so that each test meets what the others left in it


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize(("rows", "classes"), [(130, 0), (64, 2), (17, 2), (111, 5)])
def test_decisions_at_each_c(monkeypatch, kernel, rows, classes):
    monkeypatch.setattr(FoldSolver, "_is_unreliable", lambda *_: False)  # keep every fit here
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows + 23, 5))
    y = np.arange(len(X)) % classes if classes else X[:, 0] + rng.normal(size=len(X))
    X[:, 1] += y / 2
    svm = SVC(decision_function_shape="ovo") if classes else SVR()
    svm.set_params(kernel=kernel, gamma=0.1, coef0=0.5, tol=1e-5)
    targets = check_targets(y, regression=not classes)
    space = FeatureSpace(X, targets, np.arange(len(X)), Budget(1, 1.0, 1), is_shared=False)
    train, scored = rng.permutation(rows), np.arange(rows, len(X))
    solver, C_values = FoldSolver(space, train, scored, WORKSPACE, ranked=False), [0.3, 1.0, 3.0]
    results = solver.solve(parse_grid(svm, [{}])[0].kernel_params, C_values)
    for C, result in zip(C_values, results, strict=True):
        svm.set_params(C=C).fit(X[train], y[train])
        expected = svm.decision_function(X[scored]) if classes else svm.predict(X[scored])
        expected = (-expected if classes == 2 else expected).reshape(len(scored), -1)
        errors = result.values - expected
        assert np.ptp(errors, axis=0).max() < 2e-3
        # Under a sigmoid kernel, rounding now and then decides LIBSVM's intercept for a pair.
        assert (np.abs(errors[0]) > 2e-3).mean() <= (0.2 if kernel == "sigmoid" else 0)
