"""Arrays in Flower's records, against Flower's own."""

import copy
import pickle

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from flwr.common.serde import array_record_from_proto, array_record_to_proto
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedinspect.messages.records import held, to_record, view

VALUES = arrays(
    st.sampled_from(["f4", "f8", "u8", "i8", "?"]), array_shapes(min_dims=0, min_side=0)
)


@given(VALUES, st.booleans())
def test_a_record_goes_over_the_wire_as_flowers_own_does(values, copied):
    ours, theirs = to_record([values], copy=copied), ArrayRecord([values])
    assert ours["0"].deflate() == theirs["0"].deflate()
    assert ours.object_id == theirs.object_id
    np.testing.assert_array_equal(
        array_record_from_proto(array_record_to_proto(ours))["0"].numpy(), values, strict=True
    )


@given(VALUES)
def test_a_held_array_survives_copying_before_and_after_it_has_bytes(values):
    array = to_record([values], copy=False)["0"]
    for _ in range(2):
        for twin in (copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))):
            np.testing.assert_array_equal(twin.numpy(), values, strict=True)
        assert array == Array(values) == array


def test_a_held_array_cannot_be_changed_through_what_it_gives_but_its_bytes_can_be_replaced():
    array = to_record([np.ones(3)], copy=False)["0"]
    array.numpy()[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        view(array)[:] = 5
    assert array.numpy().tolist() == [1, 1, 1]
    array.data = Array(np.zeros(3)).data
    assert array.numpy().tolist() == [0, 0, 0]


def test_bytes_that_are_no_array_travel_untouched():
    odd = {"empty": Array("", (), "numpy.ndarray", b""), "own": Array("", (), "mine", b"trees")}
    record = ArrayRecord({**odd, "usual": Array(np.arange(3))})
    assert pickle.loads(pickle.dumps(held(record))) == record
