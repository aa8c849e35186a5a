import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from testkit.refusals import refused

from opplanner.formats.tensors.files import read_tensor, read_tensors, write_tensors
from opplanner.formats.tensors.stored import Store, write_stored
from opplanner.ir import DType
from opplanner.support.errors import Error

AWKWARD = {
    "/fc/out:0": np.arange(6, dtype=np.float32).reshape(2, 3),
    "file": np.array(7),
    "../up": np.zeros((0, 2), np.float16),
    "x.npy": np.array([True, False]),
    "größe": np.array([1.5, np.inf], ml_dtypes.bfloat16),
    "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
    "strided": np.arange(10, dtype=np.int8)[::-3],
    "big-endian": np.array([1, 2**20], ">i4"),
}


def described(arrays):
    return {name: (x.dtype.name, x.shape, x.tolist()) for name, x in arrays.items()}


@pytest.mark.parametrize("suffix", [".npz", ".NPZ", ".safetensors", ".SafeTensors"])
def test_any_name_dtype_and_layout_comes_back(tmp_path, suffix):
    arrays = AWKWARD | {dtype.value: np.ones(3, dtype.numpy) for dtype in DType}
    write_tensors(tmp_path / f"a{suffix}", arrays)
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]
    assert described(read_tensors(tmp_path / f"a{suffix}")) == described(arrays)
    with Store() as store:
        stored = store.read_tensors(tmp_path / f"a{suffix}")
        assert described({name: x[()] for name, x in stored.items()}) == described(arrays)


def test_numpy_reads_what_is_written(tmp_path):
    write_tensors(tmp_path / "a.npz", {"/fc/out:0": np.arange(3), "file": np.ones(1)})
    assert {k: x.tolist() for k, x in np.load(tmp_path / "a.npz").items()} == {
        "/fc/out:0": [0, 1, 2],
        "file": [1],
    }


def test_one_tensor_is_found_by_name_or_by_being_alone(tmp_path):
    np.savez_compressed(tmp_path / "one.npz", np.arange(3))
    np.savez(tmp_path / "two.npz", mask=np.ones(1), ids=np.zeros(1))
    assert read_tensor(tmp_path / "one.npz", "x").tolist() == [0, 1, 2]
    assert read_tensor(tmp_path / "two.npz", "mask").tolist() == [1]
    assert "'mask'" in refused(lambda path: read_tensor(path, "masks"), tmp_path / "two.npz").fix


def test_objects_are_never_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(tmp_path / "a.npy", np.array([Marker()], object))
    np.savez(tmp_path / "a.npz", x=np.array([Marker()], object))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Marker()))
    for name in ("a.npy", "a.npz", "b.npy"):
        assert refused(read_tensor, tmp_path / name).code == "bad-tensor-file"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
def test_every_cut_is_refused_and_no_damage_crashes(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_tensors(path, {"x": np.arange(5)})
    whole = path.read_bytes()
    with Store() as store:
        for read in (read_tensor, lambda path: store.read_tensor(path)[()]):
            for place in range(len(whole)):
                path.write_bytes(whole[:place])
                assert str(path) in str(refused(read, path))
                path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0C]) + whole[place + 1 :])
                try:
                    found = read(path)
                except Error:
                    continue
                assert suffix != ".npz" or found.tolist() == [0, 1, 2, 3, 4]
            store.close()


def test_a_header_cannot_ask_for_more_memory_than_the_file_holds(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "too short" in refused(read_tensors, tmp_path / "a.npz").message


def test_what_is_no_tensor_file(tmp_path):
    (tmp_path / "folder.npz").mkdir()
    np.save(tmp_path / "text.npy", np.array(["a"]))
    assert refused(read_tensors, tmp_path / "missing.npz").code == "unreadable-file"
    assert refused(read_tensors, tmp_path / "folder.npz").code == "unreadable-file"
    assert refused(read_tensors, tmp_path / "a.csv").code == "unsupported-file"
    assert refused(read_tensor, tmp_path / "text.npy").code == "unsupported-dtype"
    assert "--input NAME=" in refused(read_tensors, tmp_path / "text.npy").fix
    assert refused(lambda path: write_tensors(path, AWKWARD), tmp_path / "a.npy").code == "unsupported-file"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_slices_of_a_stored_tensor(tmp_path, save, order):
    x = np.arange(60, dtype=">i2").reshape(3, 4, 5).copy(order)
    save(tmp_path / "a.npz", before=np.ones(3, np.int8), x=x)
    with Store(tmp_path) as store:
        stored = store.read_tensors(tmp_path / "a.npz")["x"]
        for index in (np.s_[1:3,], np.s_[:, 2:3], np.s_[:, :, 1:4], np.s_[2:2,]):
            assert np.array_equal(stored[index], x[index])
        assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize(
    ("suffix", "load"), [(".npz", np.load), (".safetensors", safetensors.numpy.load_file)]
)
def test_other_libraries_read_what_is_written_in_slices(tmp_path, suffix, load):
    x = np.arange(24.0).reshape(2, 4, 3)
    with Store(tmp_path) as store:
        scratch = {"flag": store.scratch((), np.dtype(bool)), "x": store.scratch(x.shape, x.dtype)}
        scratch["flag"][()] = np.array(True)
        for index in (np.s_[:, 3:4], np.s_[:, 0:3]):
            scratch["x"][index] = x[index]
        write_stored(tmp_path / f"a{suffix}", scratch)
    assert described(load(tmp_path / f"a{suffix}")) == described({"flag": np.array(True), "x": x})
