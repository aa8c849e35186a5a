import numpy as np
import pytest
from testkit.matmul import CPUS

import opplanner as op

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def graph():
    from huggingface_hub import hf_hub_download

    return op.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@pytest.fixture(scope="module")
def plan(graph):
    return op.plan(graph, threads=1)


def bits(plan, ids, lengths):
    mask = (np.arange(ids.shape[1]) < np.array(lengths)[:, None]).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return plan.run(inputs)["last_hidden_state"].view(np.uint32)


IDS = np.random.default_rng(0).integers(30522, size=(4, 270))


@pytest.mark.parametrize(("threads", "cpu"), [(2, None), *((5, cpu) for cpu in CPUS)])
def test_any_threads_and_cpu(graph, plan, threads, cpu):
    other = op.plan(graph, threads=threads, cpu=cpu)
    np.testing.assert_array_equal(*(bits(each, IDS[:2, :23], [23, 9]) for each in (plan, other)))


def test_the_reference_backend(graph, plan):
    other = op.plan(graph, backend="reference")
    np.testing.assert_array_equal(*(bits(each, IDS[:1, :3], [2]) for each in (plan, other)))


def test_a_sentence_alone_or_padded_in_a_batch(plan):
    lengths = [270, 1, 17, 131]
    together = bits(plan, IDS, lengths)
    for row, length in enumerate(lengths):
        np.testing.assert_array_equal(
            bits(plan, IDS[row : row + 1, :length], [length])[0], together[row, :length]
        )
