import gc

import pytest


def pytest_collection_finish():
    """Graphs make many objects and few cycles, and each full collection would walk all that is imported."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="module")
def unoptimized():
    """Compiles six times as fast, for tests of definitions.

    tests/backends/native runs each primitive optimised, and the ONNX node suite each kind of node.
    """
    from opplanner.backends.native import compiler
    from opplanner.backends.native.execution import code_generator, jit, pool

    pool.Table((), 1)  # the threads' own code outlives the module
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code_generator, "_LEVEL", 0)
        patch.setattr(jit, "RECIPE", "unoptimized")
        patch.setattr(jit, "generated_elsewhere", lambda *_: None)
        yield
    compiler.library_of.cache_clear()


@pytest.fixture
def no_suggested_domain(monkeypatch):
    """For tests that never read one. The search costs as much as the verdict and its witness."""
    monkeypatch.setattr("opplanner.search.domain.suggest_domain", lambda *_: None)
