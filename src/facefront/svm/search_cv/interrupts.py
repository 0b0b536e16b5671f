"""Calls into compiled code, which ignores signals, made so that Ctrl-C still works."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from sklearn import config_context, get_config
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR

from facefront.compute.threads import raise_if_cancelled

LIBSVM_MAX_ITER = 10**7  # LIBSVM's own limit on iterations, which scikit-learn lifts

_Result = TypeVar("_Result")


def call_interruptibly(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Return `function(*arguments)`, from a daemon thread that an interrupt leaves behind."""
    config = get_config()  # each thread has its own
    future: Future[_Result] = Future()

    def call() -> None:
        """Pass the result or the error to the waiting thread."""
        try:
            with config_context(**config):
                future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    while not wait([future], timeout=0.1).done:
        raise_if_cancelled()
    return future.result()


def fit_interruptibly(model: Any, X: Any, y: Any, converges: bool = True) -> None:
    """Fit a scikit-learn model so that Ctrl-C works, and so that an SVM cannot run forever.

    LIBSVM warns and stops at its own limit on iterations, or after 100 for each row if that is
    more. The limit is a tenth as high unless the fit is expected to converge.
    """
    svm = model[-1] if isinstance(model, Pipeline) else model
    if type(svm) not in (SVC, SVR) or svm.max_iter != -1:
        call_interruptibly(model.fit, X, y)
        return
    svm.max_iter = max(LIBSVM_MAX_ITER // (1 if converges else 10), 100 * len(y))
    call_interruptibly(model.fit, X, y)
    svm.max_iter = -1
