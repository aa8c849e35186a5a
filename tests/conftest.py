import gc


def pytest_collection_finish():
    """Graphs make many objects and few cycles, and each full collection would walk all that is imported."""
    gc.freeze()
    gc.set_threshold(50_000)
