"""Random programs give the reference's bits and miss no flag, however they are compiled."""

import pytest
from testkit.fusion import RandomProgram, all_guards, assert_same_bits, compiled, expected, must_flag, targets

from opplanner.backends import reference
from opplanner.schedule import Guards, fusion


@pytest.mark.parametrize("seed", range(28))
def test_bits_and_flags(seed, monkeypatch):
    if seed % 7 == 6:
        monkeypatch.setattr(fusion, "_MAX_WEIGHT", 0)  # nothing is fused
    case = RandomProgram(seed)
    program, target = case.program, targets()[seed % len(targets())]
    is_checked = seed % 3 > 0
    executable = compiled(program, all_guards(program) if is_checked else Guards(), target, 1 + seed % 5)
    for sizes in case.sizes:
        assert not reference.size_failures(program, sizes)
        bound = executable.bind(sizes)
        for wild in (False, True, True):
            arrays = case.arrays(sizes, wild)
            want, (got, flagged) = expected(program, arrays, sizes), bound(arrays)
            if want is None or (is_checked and must_flag(program, arrays, sizes)):
                assert flagged
            elif not flagged:
                assert_same_bits(got, want)
            else:
                assert is_checked or 0 in sizes.values(), "only a fault flags an unchecked run"
