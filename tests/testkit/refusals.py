"""Catches the error that a call must raise."""

import pytest

from opplanner.support.errors import Error


def refused(call, *args, **keys):
    with pytest.raises(Error) as caught:
        call(*args, **keys)
    assert caught.value.fix
    return caught.value
