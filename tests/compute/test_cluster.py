import operator
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, LocalCluster

from facefront import InputError, NestedDESVC, ParetoNetClassifier
from facefront.compute import cluster
from facefront.compute.pool import open_pool
from facefront.compute.threads import raise_if_cancelled, search_time

pytestmark = pytest.mark.slow


def loopback_cluster(n_workers):
    return LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(2) as processes, Client(processes, set_as_default=False) as client:
        yield client


def held_contexts(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    return [name for names in plugins.values() for name in names if name.startswith("facefront")]


def test_a_worker_keeps_one_context_between_tasks(client):
    def task(context, item):
        context["seen"].append(item)
        time.sleep(0.01)
        return os.getpid(), len(context["seen"]), context["data"] * item

    with open_pool({"seen": [], "data": np.ones(3)}, scheduler=client.scheduler.address) as pool:
        assert pool.workers == 2
        results = pool.map(task, range(10)) + pool.map(task, range(10, 20))
    assert [array[0] for _, _, array in results] == list(range(20))
    assert all(array.flags.writeable for _, _, array in results)
    seen = {pid: max(n for p, n, _ in results if p == pid) for pid, _, _ in results}
    assert len(seen) == 2
    assert os.getpid() not in seen
    assert sum(seen.values()) == 20
    assert held_contexts(client) == []


def test_an_error_comes_back_and_ends_the_other_tasks(client):
    def task(context, item):
        while item:
            raise_if_cancelled()
            time.sleep(0.01)
        time.sleep(0.3)
        raise ValueError("bad input")

    with open_pool(None, scheduler=client) as pool:
        results = pool.imap(task, [0, 1])
        with pytest.raises(ValueError, match="bad input"):
            next(results)
    for worker in client.nthreads():
        assert client.submit(abs, -1, workers=worker, pure=False).result(timeout=60) == 1


def test_a_killed_client_leaves_nothing_on_the_workers(client):
    script = (
        "import sys, time; from facefront.compute.pool import open_pool\n"
        "with open_pool(1, scheduler=sys.argv[1]): print(flush=True); time.sleep(120)"
    )
    command = [sys.executable, "-c", script, client.scheduler.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        held = held_contexts(client)
        process.kill()
    assert len(held) == 2
    deadline = time.monotonic() + 60
    while held_contexts(client) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert held_contexts(client) == []


def test_workers_tell_the_time_by_the_searchs_clock(client, monkeypatch):
    an_hour_slow = SimpleNamespace(time=lambda: time.time() - 3600)
    monkeypatch.setattr("facefront.compute.threads.time", an_hour_slow)
    with open_pool(None, scheduler=client) as pool:
        [(own, searchs)] = pool.map(lambda *_: (time.time(), search_time()), [0])
    assert own - searchs == pytest.approx(3600, abs=60)


def test_workers_paused_at_their_memory_limit_are_named(client, monkeypatch):
    def limit_memory(limit, status, dask_worker):
        dask_worker.memory_manager.memory_limit = limit
        return dask_worker.status.name == status

    def wait_for(limit, status):
        while not all(client.run(limit_memory, limit, status).values()):
            time.sleep(0.05)

    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.1)
    with open_pool(1, scheduler=client) as pool:
        wait_for(10**6, "paused")
        try:
            with pytest.raises(InputError, match=r"memory limit of [\d.]+ GB .*--memory-limit 0"):
                pool.map(operator.add, [1])
        finally:
            wait_for(10**12, "running")


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and never listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        message = f"cannot reach a Dask scheduler at {address}"
        with pytest.raises(OSError, match=message), open_pool(None, scheduler=address):
            pass


def test_a_lost_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with loopback_cluster(n_workers=0) as lonely:

        def search():
            with open_pool(1, scheduler=lonely.scheduler_address) as pool:
                results = pool.imap(operator.add, [1])
                lonely.close()
                next(results)

        with pytest.warns(UserWarning, match="no workers"), pytest.raises(OSError, match="gone"):
            search()


def evolved(X, y, **where):
    model = ParetoNetClassifier(population=6, generations=4, random_state=0, **where).fit(X, y)
    return model.decision_function(X), [(n.weights, n.error) for n in model.front_]


def tuned(X, y, **where):
    model = NestedDESVC(cv=3, max_evaluations=120, random_state=0, **where).fit(X, y)
    return model.decision_function(X), model.cv_results_["params"], model.best_score_


@pytest.mark.parametrize("search", [evolved, tuned])
@pytest.mark.parametrize("killing", [False, True])
@pytest.mark.filterwarnings("ignore:.*edge")
def test_a_search_gives_the_local_result(client, monkeypatch, search, killing):
    X = np.random.default_rng(0).normal(size=(300, 6))
    y = X[:, 0] * X[:, 1] > 0
    expected = search(X, y)
    client.wait_for_workers(2, timeout=120)
    victim = min(client.run(os.getpid).values())
    results, fetch = count(1), cluster._wait_for_result

    def fetch_and_kill(future):
        result = fetch(future)
        if next(results) == 2 and killing:  # the rest of the batch is still running
            os.kill(victim, signal.SIGKILL)
        return result

    monkeypatch.setattr(cluster, "_wait_for_result", fetch_and_kill)
    np.testing.assert_equal(search(X, y, scheduler=client), expected)
    assert next(results) > 4
    assert (victim in client.run(os.getpid).values()) != killing
