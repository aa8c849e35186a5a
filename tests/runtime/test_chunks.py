import multiprocessing
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from testkit.command import in_subprocess
from testkit.files import EXAMPLES, bits, in_chunks, pooling_inputs

import opplanner as op
from opplanner import ops
from opplanner.formats.tensors.files import read_tensors
from opplanner.runtime.chunks import Split

POOL = EXAMPLES / "pool.yaml"
X = np.arange(1, 70, dtype=np.float32).reshape(23, 3)


def planned(build, shape=("batch", 3), **keys):
    graph = op.Graph()
    graph.output("y", build(graph.input("x", "f32", shape, range=(0, 99))))
    return op.plan(graph, backend="reference", **keys)


def refusal(plan, inputs, rows=5):
    with pytest.raises(op.GuardError) as caught:
        in_chunks(plan, inputs, rows)
    return caught.value


@pytest.mark.parametrize("rows", [None, 1, 5, 23, 99])
def test_chunks_give_the_bits_of_one_run(rows):
    plan, inputs, seen = op.plan(op.load(POOL)), pooling_inputs(23), []
    assert bits(in_chunks(plan, inputs, rows, progress=lambda *step: seen.append(step))) == bits(
        plan.run(inputs)
    )
    assert seen == sorted(set(seen))
    assert (len(seen), seen[-1]) == (-(-23 // (rows or 23)), (23, 23))


LAYOUTS = {
    "last axis": lambda x: ops.transpose(ops.softmax(x)),
    "flat": lambda x: ops.reshape(x, np.array([-1])),
    "flat by column": lambda x: ops.reshape(ops.transpose(x), np.array([-1])),
    "stacked": lambda x: ops.concat(x, -x, axis=0),
    "shared": lambda x: x.graph.constant("c", [1.0, 2.0]) * 2,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_rows_may_lie_anywhere_in_an_output(name):
    plan = planned(LAYOUTS[name])
    assert bits(in_chunks(plan, {"x": X}, 5)) == bits(plan.run({"x": X}))


def test_a_node_that_mixes_rows_is_named():
    error = refusal(planned(lambda x: ops.relu(ops.softmax(x, axis=0, name="across"))), {"x": X}, 99)
    assert (error.code, error.node) == ("batch-dependence", "across")


@pytest.mark.parametrize("keys", [{"assume": ["sum(x) <= 1000"]}, {"require": ["sum(y) <= 1000"]}])
def test_a_condition_that_every_chunk_meets_and_the_whole_does_not(keys):
    assert "sum(" in refusal(planned(ops.relu, **keys), {"x": X}, 1).message


def test_a_proved_claim_across_rows_holds_only_inside_the_domain():
    plan = planned(ops.relu, dims={"batch": (1, 8)}, require=["sum(y) <= 2400"])
    assert in_chunks(plan, {"x": X[:8]}, 3)["y"].tolist() == X[:8].tolist()
    assert refusal(plan, {"x": X}).code == "batch-dependence"


def test_the_domain_shapes_the_chunks():
    assert Split(planned(ops.relu, dims={"batch": (1, 8)})._runner, "batch", {"x": X}).rows == 8
    assert Split(planned(ops.relu, dims={"batch": (4, 99)})._runner, "batch", {"x": X}, 1).rows == 4
    even = planned(ops.relu, assume=["batch % 2 == 0"])
    assert in_chunks(even, {"x": X[:22]}, 5)["y"].tolist() == X[:22].tolist()
    assert refusal(even, {"x": X}).code == "outside-domain"


def test_no_rows():
    assert in_chunks(planned(ops.relu, dims={"batch": (0, 9)}), {"x": X[:0]}, None)["y"].shape == (0, 3)
    assert refusal(planned(ops.relu), {"x": X[:0]}).code == "outside-domain"


@pytest.mark.parametrize("layout", ["last axis", "flat", "flat by column"])
@pytest.mark.parametrize("value", [0, 100])
def test_an_error_gives_the_position_that_one_run_would(layout, value):
    plan, x = (
        planned(lambda x: 1 / LAYOUTS[layout](x) if layout != "last axis" else 1 / ops.transpose(x)),
        X.copy(),
    )
    x[17, 2] = value
    with pytest.raises(op.GuardError) as whole:
        plan.run({"x": x})
    assert refusal(plan, {"x": x}).message == f"{whole.value.message} That is row 17 along batch."


def test_the_all_padding_row_is_the_true_one():
    inputs = pooling_inputs(23)
    inputs["mask"][21] = 0
    error = refusal(op.plan(op.load(POOL)), inputs)
    assert (error.code, "[21]" in error.message) == ("all-padding-row", True)


def test_a_plan_runs_in_another_process():
    plan, inputs = op.plan(op.load(POOL)), pooling_inputs(3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert bits(pool.submit(plan.run, inputs).result()) == bits(plan.run(inputs))


def test_command_line(tmp_path):
    inputs = pooling_inputs(23)
    np.savez_compressed(tmp_path / "in.npz", **inputs)
    words = ["run", POOL, "--inputs", tmp_path / "in.npz", "--chunk", 4, "--output"]
    done = in_subprocess(*words, tmp_path / "out.npz", "--split", "batch")
    assert done.returncode == 0, done.stderr
    assert bits(read_tensors(tmp_path / "out.npz")) == bits(op.plan(op.load(POOL)).run(inputs))
    refused = in_subprocess(*words, tmp_path / "other.npz", "--split", "seq")
    assert (refused.returncode, "batch-dependence at pooled" in refused.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "out.npz"]


def test_running_out_of_room_leaves_nothing(tmp_path):
    np.savez(tmp_path / "in.npz", **pooling_inputs(23))
    words = [
        "run",
        POOL,
        *[
            "--inputs",
            "in.npz",
            "--split",
            "batch",
            "--chunk",
            "2",
            "-o",
            "out.npz",
            "--backend",
            "reference",
        ],
    ]
    done = in_subprocess(
        *words, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
    )
    assert (done.returncode, "unwritable-file" in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.npz"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_input_is_never_in_memory_whole(tmp_path):
    rows = 1000
    np.lib.format.open_memmap(tmp_path / "hidden.npy", "w+", np.float32, (rows, 512, 384)).flush()
    np.save(tmp_path / "mask.npy", np.ones((rows, 512), np.int8))
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "
    flags = ["--input", "hidden=hidden.npy", "--input", "mask=mask.npy", "--split", "batch", "-o", "out.npy"]
    command = [sys.executable, "-c", f"{peak}from opplanner.cli import main; main()", "run", POOL, *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (
        int(done.stdout.split("VmHWM:")[1].split()[0]) * 1024 < (tmp_path / "hidden.npy").stat().st_size / 2
    )
    assert np.load(tmp_path / "out.npy").shape == (rows, 384)
