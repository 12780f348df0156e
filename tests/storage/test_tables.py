import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flex4d.storage.tables import packed_table, quantise, unpacked_table


@given(st.integers(0, 300), st.integers(-3, 8), st.booleans())
def test_a_table_comes_back_within_half_a_step(rows, exponent, is_delta):
    values = np.random.default_rng(rows).normal(size=(rows, 3)) * 10.0**exponent
    found = unpacked_table(packed_table(quantise(values, 0.5, is_delta)), rows, 3)
    assert (np.abs(found - values) <= 0.25 + 1e-7 * np.abs(values)).all()


@pytest.mark.parametrize(("rows", "columns"), [(9, 3), (10, 2), (10, 4)])
def test_a_table_of_another_shape_is_refused(rows, columns):
    with pytest.raises(ValueError):
        unpacked_table(packed_table(quantise(np.eye(10, 3), 0.5)), rows, columns)
