import numpy as np
import pytest
from testkit.command import LOG


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with a graph, inputs that suit it, and inputs that do not."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.yaml").write_text(LOG)
    np.savez("good.npz", x=np.float32([1, 1]))
    np.savez("zero.npz", x=np.float32([1, 0]))
    return tmp_path
