import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from facefront.compute.pool import open_pool
from facefront.compute.threads import effective_n_jobs, raise_if_cancelled


@pytest.mark.parametrize("jobs", [1, 3, None])
def test_results_come_in_order(jobs):
    with open_pool(10, jobs=jobs) as pool:
        assert pool.map(pow, range(5)) == [1, 10, 100, 1000, 10000]


def test_a_failure_cancels_the_running_tasks():
    started, finished = threading.Event(), threading.Event()

    def task(_, fails):
        if fails:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        for _ in range(1000):
            time.sleep(0.01)
            raise_if_cancelled()
        finished.set()

    with pytest.raises(KeyboardInterrupt), open_pool(None, jobs=2) as pool:
        pool.map(task, [True, False])
    assert not finished.is_set()


def test_jobs_count_as_in_scikit_learn():
    assert (
        effective_n_jobs(None)
        == effective_n_jobs(-1)
        >= effective_n_jobs(-2)
        >= effective_n_jobs(-999)
        == 1
    )
    with pytest.raises(ValueError, match="cannot be 0"):
        effective_n_jobs(0)


def test_blas_gets_its_threads_back_when_pools_overlap():
    def blas_threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    np.ones((2, 2)) @ np.ones(2)
    first, second = open_pool(None), open_pool(None)
    with threadpool_limits(3, user_api="blas"):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {3}
