"""Runs chunks on the workers of a Dask cluster."""

import io
import operator
import pickle
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

from opplanner.graph.operator import Operator
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.runtime.runner import Runner
from opplanner.support.errors import Error

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")

_PATIENCE = 20  # seconds, for the scheduler and again whenever there is no worker
_FAILURES = (OSError, ValueError, TypeError, ImportError, RuntimeError, CancelledError)
_FIX = (
    "Check that the scheduler and its workers are running, "
    "and that the workers have this version of opplanner and whatever your operators import."
)


def on_cluster(
    address: str, work: Callable[[Runner, Chunk], Outcome], plan: Runner, chunks: Iterable[Chunk]
) -> Generator[Outcome, None, None]:
    """The outcomes in order. Only two chunks for each worker thread are held at a time."""
    try:
        import distributed
    except ImportError:
        raise Error(
            "missing-dependency", "--scheduler needs Dask.", "pip install 'opplanner[dask]'"
        ) from None
    dask: Any = distributed
    try:
        # A Client that fails on its address hangs when it is collected.
        dask.comm.get_address_host_port(address)
    except ValueError:
        raise Error("bad-usage", f"{address!r} is no address.", "Write it as tcp://HOST:8786.") from None
    try:
        with (
            dask.Client(address, timeout=_PATIENCE, set_as_default=False) as client,
            warnings.catch_warnings(),
        ):
            # The scheduler keeps what is submitted, and so can make up for a lost worker. It cannot with
            # the scattered data that this warning advises.
            warnings.filterwarnings("ignore", "Sending large graph")
            client.wait_for_workers(1, timeout=_PATIENCE)
            job = client.submit(_sealed(work, plan), pure=False)
            pending: deque[Any] = deque()
            for chunk in chunks:
                pending.append(client.submit(operator.call, job, pickle.dumps(chunk), pure=False))
                while len(pending) > 2 * max(sum(client.nthreads().values()), 1):
                    yield _outcome(client, pending.popleft())
            while pending:
                yield _outcome(client, pending.popleft())
    except (*_FAILURES, dask.KilledWorker) as failure:
        reason = str(failure).partition("\n")[0].rstrip(".") or type(failure).__name__
        raise Error("cluster-failed", f"The cluster at {address} failed: {reason}.", _FIX) from None


def _outcome(client: Any, future: Any) -> Any:
    while True:
        try:
            outcome, failure = pickle.loads(future.result(timeout=_PATIENCE / 20))
        except TimeoutError:
            client.wait_for_workers(1, timeout=_PATIENCE)
            continue
        if failure:
            raise failure
        return outcome


def _sealed(work: Callable[[Runner, Any], Any], plan: Runner) -> Callable[[], Callable[[bytes], bytes]]:
    """Makes the job that workers hand to each other, which turns a pickled chunk into a pickled outcome.

    Dask retries for ever what a worker cannot unpickle. So all that it sees is bytes and this local class,
    which travels by value, and whatever needs an import is unpickled inside a task.
    """
    content = pickle.dumps(partial(_unpickled, work, _pickled(plan), ARITHMETIC_VERSION))

    class Job:
        def __init__(self, content: bytes) -> None:
            self.content = content
            self.work: Callable[[Any], Any] | None = None

        def __reduce__(self) -> tuple[Any, ...]:
            return type(self), (self.content,)

        def __call__(self, chunk: bytes) -> bytes:
            try:
                self.work = self.work or pickle.loads(self.content)()
                return pickle.dumps((self.work(pickle.loads(chunk)), None))
            except BaseException as failure:
                # Naming Error would import opplanner. Any other class may not exist where the command runs.
                if type(failure).__module__ != "opplanner.support.errors":
                    failure = RuntimeError(f"a worker raised {type(failure).__name__}: {failure}")
                return pickle.dumps((None, failure))

    return partial(Job, content)


def _pickled(plan: Runner) -> bytes:
    """A user's operators travel with the plan, since the workers need not have their file."""
    import cloudpickle  # type: ignore[import-untyped]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, Operator) or value.is_shipped:
                return super().reducer_override(value)
            if module := sys.modules.get(value.define.__module__):
                cloudpickle.register_pickle_by_value(module)
            parts = {field.name: getattr(value, field.name) for field in fields(value)}
            parts["source"] = value.contract.model_dump(by_alias=True, warnings=False)
            return Operator, tuple(parts.values())

    buffer = io.BytesIO()
    Pickler(buffer).dump(plan)
    return buffer.getvalue()


def _unpickled(work: Callable[[Runner, Any], Any], content: bytes, version: int) -> Callable[[Any], Any]:
    if version != ARITHMETIC_VERSION:
        message = f"A worker has arithmetic version {ARITHMETIC_VERSION}, not {version}."
        raise Error("other-arithmetic", message, _FIX)
    return partial(work, pickle.loads(content))
