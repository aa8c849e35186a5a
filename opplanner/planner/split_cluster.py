"""Runs chunks on the workers of a Dask cluster."""

import io
import pickle
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from dataclasses import fields
from typing import Any, TypeVar

from opplanner import arithmetic
from opplanner.errors import Error
from opplanner.ops.operator import Operator
from opplanner.planner.runner import Runner

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")

_PATIENCE = 20  # seconds, for the scheduler and again for a first worker
_FAILURES = (OSError, ValueError, TypeError, ImportError, RuntimeError, CancelledError)
_FIX = "Check that the scheduler and its workers are running, with this version of opplanner."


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
            remote = client.submit(_unpickled, _pickled(plan), arithmetic.VERSION, pure=False)
            pending: deque[Any] = deque()
            for chunk in chunks:
                # A dict would be searched for the names of tasks.
                pending.append(client.submit(_on_pickle, work, remote, pickle.dumps(chunk), pure=False))
                while len(pending) > 2 * max(sum(client.nthreads().values()), 1):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except (*_FAILURES, dask.KilledWorker) as failure:
        reason = str(failure).partition("\n")[0].rstrip(".") or type(failure).__name__
        raise Error("cluster-failed", f"The cluster at {address} failed: {reason}.", _FIX) from None


def _on_pickle(work: Callable[[Runner, Any], Outcome], plan: Runner, chunk: bytes) -> Outcome:
    return work(plan, pickle.loads(chunk))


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


def _unpickled(content: bytes, version: int) -> Runner:
    if version != arithmetic.VERSION:
        message = f"A worker has arithmetic version {arithmetic.VERSION}, not {version}."
        raise Error("other-arithmetic", message, _FIX)
    plan: Runner = pickle.loads(content)
    return plan
