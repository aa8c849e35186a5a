import os
import signal
import socket

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support.command import in_subprocess
from support.files import EXAMPLES, bits, in_chunks, pooling_inputs
from support.pages import bodies, run_console

import opplanner as op
from opplanner.planner import split_cluster


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def plan():
    return op.plan(op.load(EXAMPLES / "pool.yaml"), threads=1)


def test_an_error_on_a_worker_names_the_first_bad_row(client, plan):
    inputs = pooling_inputs(40)
    inputs["mask"][[22, 31]] = 0
    with pytest.raises(op.GuardError, match=r"(?s)all-padding-row.*row 22"):
        in_chunks(plan, inputs, 4, scheduler=client.scheduler.address)


def test_an_operator_of_ones_own_travels_to_the_workers(client, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([-2, 6, 2, 0, 14]))
    flags = f"--input x=x.npy -o y.npy --split n --chunk 2 --scheduler {client.scheduler.address}".split()
    source = [EXAMPLES / "custom.yaml", "--operators", EXAMPLES / "custom_operator.py"]
    done = in_subprocess("run", *source, *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert np.load(tmp_path / "y.npy").tolist() == [-0.5, 0.75, 0.5, 0, 0.875]


def test_the_command_in_the_manual(client, plan, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (body,) = bodies("console cluster")
    run_console(body, tmp_path, SCHEDULER=client.scheduler.address)
    assert bits(np.load(tmp_path / "embeddings.npz")) == bits(plan.run(np.load(EXAMPLES / "pool-inputs.npz")))


def test_the_same_bits_with_a_worker_killed_part_way(client, plan):
    inputs, pids, killed = pooling_inputs(200), client.run(os.getpid), []

    def kill_one(done, total):
        if done >= total // 3 and not killed:
            holder = next(workers[0] for key, workers in client.who_has().items() if "unpickled" in str(key))
            os.kill(pids[holder], signal.SIGKILL)
            killed.append(holder)

    results = in_chunks(plan, inputs, 5, scheduler=client.scheduler.address, progress=kill_one)
    assert bits(results) == bits(plan.run(inputs))
    assert killed[0] not in client.nthreads()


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
