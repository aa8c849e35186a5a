import numpy as np
import pytest

from opplanner.ir import DType, Range
from opplanner.search.ordinals import from_ordinals


@pytest.mark.parametrize("ordinal", [-1, 1, 2**63, 2**64])
def test_a_single_step_stays_among_the_values_of_u64(ordinal):
    value = from_ordinals(np.asarray(ordinal), Range(0, 2**64 - 1), DType.U64)
    assert (value.dtype, int(value)) == (np.uint64, min(max(ordinal, 0), 2**64 - 1))
