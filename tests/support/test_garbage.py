import gc

import pytest

from opplanner.support.garbage import SELDOM, seldom_collected


@pytest.mark.parametrize(("own", "inside"), [(700, SELDOM), (0, 0), (10**6, 10**6)])
def test_the_threshold_is_only_raised_and_is_put_back_after_an_error(own, inside):
    before = gc.get_threshold()
    gc.set_threshold(own)
    try:
        with pytest.raises(KeyError, match=str(inside)), seldom_collected(), seldom_collected():
            raise KeyError(gc.get_threshold()[0])
        assert gc.get_threshold()[0] == own
    finally:
        gc.set_threshold(*before)
