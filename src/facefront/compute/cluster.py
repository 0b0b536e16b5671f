"""The pool that runs tasks on a Dask cluster.

The context travels as a worker plugin. Unlike scattered data, a plugin also reaches workers that
join or restart later, and is never spilled or moved, so a worker keeps what it has built on it.
"""

import logging
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from threadpoolctl import threadpool_limits

import facefront
from facefront.base.errors import InputError
from facefront.compute.pool import Context, Item, Output, Pool
from facefront.compute.threads import cancel_on, search_time, set_clock_offset

try:
    import cloudpickle  # type: ignore[import-untyped]
    from distributed import Client, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError
    from distributed.metrics import time as dask_time
    from distributed.utils import silence_logging_cmgr
except ImportError as error:
    raise InputError(
        "a scheduler needs Dask: run pip install '.[cluster]' in facefront's folder"
    ) from error

CONNECT_SECONDS = 10
POLL_SECONDS = 2  # between looks at a cluster that gives no result

_MAX_MESSAGE_BYTES = 4_000_000_000  # bytes; MessagePack, which carries plugins, stops at 4 GiB


class Cluster(Pool[Context]):
    """A `Pool` of Dask's workers, each holding the context under `name`."""

    def __init__(self, client: Any, name: str) -> None:
        """Count the threads of `client`'s workers, which keep the shared context under `name`."""
        self.workers = max(1, sum(client.nthreads().values()))
        self._client = client
        self._name = name

    def imap(
        self, task: Callable[[Context, Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Submit `task(context, item)` for each item to the cluster, and yield results in order."""
        # As bytes, Dask neither searches them for futures nor makes their arrays read-only.
        calls = [cloudpickle.dumps((task, item)) for item in items]
        with _translate_errors(self._client):
            futures = self._client.map(_run_task, calls, name=self._name, pure=False)
        return map(_wait_for_result, futures)


@contextmanager
def open_cluster(context: Context, scheduler: Any) -> Iterator[Cluster[Context]]:
    """Send the shared data `context` to each Dask worker, and yield a `Cluster` of them.

    `scheduler` is an address, or a Dask `Client`, which stays open after the block.
    """
    name = f"facefront-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        client: Any = scheduler
        if not isinstance(scheduler, Client):
            # Dask logs tracebacks for failures that it then mends, or that we put in words.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            client = stack.enter_context(_connect(scheduler))
        if not client.nthreads():
            warnings.warn("the cluster has no workers yet: waiting for one", stacklevel=2)
        stack.callback(_unregister_plugins, client, name)
        try:
            client.register_plugin(_CleanupPlugin(client.id, name), name=name)
            client.register_plugin(_ContextPlugin(context, _measure_clock_lead(client)), name=name)
        except (ImportError, AttributeError) as error:  # another version cannot unpickle them
            raise InputError(
                f"the cluster lacks code ({error}): install the same facefront on the "
                "scheduler and on each worker"
            ) from error
        yield Cluster(client, name)


class _ContextPlugin(WorkerPlugin):
    """Keeps the context on a worker."""

    def __init__(self, context: object, clock_lead: float) -> None:
        """Pickle the tasks' shared `context`; raise `InputError` if Dask cannot send so much.

        `clock_lead` is the seconds by which this machine's clock is ahead of the scheduler's.
        """
        self.clock_lead = clock_lead
        self.version = facefront.__version__
        self.pickled = cloudpickle.dumps(context)  # opened only once the versions agree
        if len(self.pickled) > _MAX_MESSAGE_BYTES:
            raise InputError(
                f"the data takes {len(self.pickled) / 1e9:.1f} GB, and Dask can send at most "
                f"{_MAX_MESSAGE_BYTES / 1e9:.0f} GB: use fewer rows or features, or no scheduler"
            )

    def setup(self, worker: Any) -> None:
        """Check a worker's facefront version, limit its BLAS threads, and unpickle the context."""
        self.closed = threading.Event()
        self.blas = threadpool_limits(1, user_api="blas")  # as locally, so that it rounds alike
        if facefront.__version__ != self.version:
            raise InputError(
                f"the worker {worker.address} has facefront {facefront.__version__}: "
                f"install {self.version} there"
            )
        self.context = pickle.loads(self.pickled)
        del self.pickled

    def teardown(self, worker: Any) -> None:
        """Cancel a worker's running tasks, and restore its BLAS threads."""
        self.closed.set()
        self.blas.restore_original_limits()


class _CleanupPlugin(SchedulerPlugin):
    """Frees the workers' memory if the client is killed before it can do so."""

    def __init__(self, client: str, name: str) -> None:
        """Store the id of the Dask client to watch, and the `name` of the plugins to remove."""
        self.client = client
        self.name = name

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Unregister this pool's plugins when the client that opened it disconnects."""
        if client == self.client:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)
            scheduler.loop.add_callback(scheduler.remove_plugin, self.name)


def _connect(address: Any) -> Client:
    """Connect to the Dask scheduler at `address`, or raise an `OSError` with advice."""
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise OSError(
            f"cannot reach a Dask scheduler at {address}: give the address that `dask scheduler` "
            "printed, such as tcp://HOST:8786"
        ) from error


def _measure_clock_lead(client: Any) -> float:
    """Return the seconds by which this machine's clock is ahead of the scheduler's."""
    asked = search_time()
    answer: float = client.run_on_scheduler(_scheduler_time)
    return (asked + search_time()) / 2 - answer


def _scheduler_time() -> float:
    """Return Dask's current time; this runs on the scheduler."""
    return dask_time()


def _unregister_plugins(client: Client, name: str) -> None:
    """Remove the pool's worker and scheduler plugins, ignoring failures."""
    # A failure here means that the plugin never arrived, or that the scheduler is gone.
    for unregister in (client.unregister_worker_plugin, client.unregister_scheduler_plugin):
        with suppress(Exception):
            unregister(name)


def _run_task(call: bytes, name: str) -> bytes:
    """Run a pickled (task, item) on a worker with the context `name`, and pickle the result."""
    worker = get_worker()
    plugin: Any = worker.plugins.get(name)
    if plugin is None:
        return b""  # the pool was closed while this task waited, and nobody wants its result
    cancel_on(plugin.closed)
    set_clock_offset(worker.scheduler_delay + plugin.clock_lead)
    task, item = pickle.loads(call)
    return pickle.dumps(task(plugin.context, item))


def _wait_for_result(future: Any) -> Any:
    """Wait for a future and unpickle its result; raise if every worker has run out of memory."""
    with _translate_errors(future.client):
        stalled_before = False
        while True:
            with suppress(TimeoutError):
                return pickle.loads(future.result(POLL_SECONDS))
            if future.done():  # the task itself raised a TimeoutError, or has just ended
                return pickle.loads(future.result())
            stalled = future.client.run_on_scheduler(_is_stalled)
            if stalled and stalled_before:
                raise InputError(
                    f"every worker has paused for lack of memory{_memory_advice(future.client)}"
                )
            stalled_before = stalled


def _is_stalled(dask_scheduler: Any) -> bool:
    """Tell whether every Dask worker has paused at its memory limit, so that no task can run."""
    workers = dask_scheduler.workers.values()
    return bool(workers) and all(w.status.name == "paused" and not w.executing for w in workers)


def _memory_advice(client: Any) -> str:
    """Return the end of an error message that says how to raise the workers' memory limit."""
    limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
    smallest = f" of {min(filter(None, limits)) / 1e9:.3g} GB" if any(limits) else ""
    return (
        f": lift their memory limit{smallest} with `dask worker --nworkers 1 --memory-limit 0`, "
        "or use less data"
    )


@contextmanager
def _translate_errors(client: Any) -> Iterator[None]:
    """Re-raise Dask's errors about dead workers or a lost scheduler as `OSError` with advice."""
    try:
        yield
    except KilledWorker as error:
        raise OSError(
            f"workers keep dying on one task, perhaps for lack of memory{_memory_advice(client)}"
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise OSError("the Dask scheduler has gone away: start it again, and resume") from error
