import os
import signal
import socket
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from testkit.command import in_subprocess
from testkit.files import EXAMPLES, bits, in_chunks, pooling_inputs
from testkit.pages import bodies, run_console

import opplanner as op
from opplanner.runtime import cluster as split_cluster

LOOPBACK = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
OPERATOR = (EXAMPLES / "custom_operator.py").read_text()


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def plan():
    return op.plan(op.load(EXAMPLES / "pool.yaml"), threads=1)


def test_an_error_on_a_worker_names_the_first_bad_row(client, plan):
    inputs = pooling_inputs(40)
    inputs["mask"][[22, 31]] = 0
    with pytest.raises(op.GuardError, match=r"(?s)all-padding-row.*row 22"):
        in_chunks(plan, inputs, 4, scheduler=client.scheduler.address)


def squash_in_40_chunks(client, folder, operator=OPERATOR):
    (folder / "own.py").write_text(operator)
    np.save(folder / "x.npy", np.tile(np.float32([-2, 6, 2, 0, 14]), 40))
    flags = f"--input x=x.npy -o y.npy --split n --chunk 5 --scheduler {client.scheduler.address}".split()
    return in_subprocess("run", EXAMPLES / "custom.yaml", "--operators", "own.py", *flags, cwd=folder)


def test_an_operator_of_ones_own_travels_to_the_workers_and_between_them(client, tmp_path):
    def fetched():
        return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())

    before = fetched()
    done = squash_in_40_chunks(client, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert np.load(tmp_path / "y.npy").tolist() == [-0.5, 0.75, 0.5, 0, 0.875] * 40
    assert fetched() > before


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("beside.helper()", "No module named 'beside'"),
        ("if os.getpid() != PID: sys.exit(7)", "SystemExit: 7"),
    ],
)
def test_a_failure_on_a_worker_ends_the_command(client, tmp_path, statement, reason):
    (tmp_path / "beside.py").write_text("def helper(): pass")
    body = OPERATOR.replace("    return x /", f"    {statement}\n    return x /")
    done = squash_in_40_chunks(client, tmp_path, f"import beside, os, sys\nPID = os.getpid()\n{body}")
    assert done.returncode == 2
    assert done.stderr.startswith("error: cluster-failed")
    assert reason in done.stderr
    assert not (tmp_path / "y.npy").exists()


def test_workers_without_opplanner(client, plan):
    def hide():
        sys.hidden = {name: module for name, module in sys.modules.items() if name.startswith("opplanner")}
        sys.modules.update(dict.fromkeys(sys.hidden))

    client.run(lambda: __import__("opplanner").__name__)
    client.run(hide)
    try:
        with pytest.raises(op.Error, match=r"cluster-failed.*ModuleNotFoundError.*opplanner"):
            in_chunks(plan, pooling_inputs(40), 1, scheduler=client.scheduler.address)
    finally:
        client.run(lambda: sys.modules.update(sys.hidden))


def test_the_command_in_the_manual(client, plan, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (body,) = bodies("console cluster")
    run_console(body, tmp_path, SCHEDULER=client.scheduler.address)
    assert bits(np.load(tmp_path / "embeddings.npz")) == bits(plan.run(np.load(EXAMPLES / "pool-inputs.npz")))


def test_the_same_bits_with_a_worker_killed_part_way(client, plan):
    inputs, pids, killed = pooling_inputs(200), client.run(os.getpid), []

    def kill_one(done, total):
        if done >= total // 3 and not killed:
            holder = next(workers[0] for key, workers in client.who_has().items() if "Job" in str(key))
            os.kill(pids[holder], signal.SIGKILL)
            killed.append(holder)

    results = in_chunks(plan, inputs, 5, scheduler=client.scheduler.address, progress=kill_one)
    assert bits(results) == bits(plan.run(inputs))
    assert killed[0] not in client.nthreads()


def test_a_cluster_that_loses_its_last_worker(plan, monkeypatch):
    def retire(done, total):
        monkeypatch.setattr(split_cluster, "_PATIENCE", 0.5)
        cluster.scale(0)

    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        pytest.raises(op.Error, match=r"cluster-failed.*0/1 workers"),
    ):
        in_chunks(plan, pooling_inputs(200), 1, scheduler=cluster.scheduler_address, progress=retire)


def test_a_scheduler_that_does_not_answer(plan, monkeypatch):
    monkeypatch.setattr(split_cluster, "_PATIENCE", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(op.Error, match="cluster-failed"):
            in_chunks(plan, pooling_inputs(2), 1, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "nope://127.0.0.1:1", "127.0.0.1"])
def test_what_is_no_address(plan, address):
    with pytest.raises(op.Error, match="bad-usage"):
        in_chunks(plan, pooling_inputs(2), 1, scheduler=address)
