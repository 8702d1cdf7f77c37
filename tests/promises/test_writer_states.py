"""A cluster's logs name writer states by their bytes, so released entries must give the same."""

from rbnb.server.leases import Claim, WriterState

FIRST = b'{"session": "a", "sequence": null, "revision": 1, "closed": false, "ring_id": ""}'
WRITTEN = b'{"session": "a", "sequence": 5, "revision": 2, "closed": false, "ring_id": "r"}'
SECOND = b'{"session": "b", "sequence": null, "revision": 3, "closed": false, "ring_id": "r"}'
COPY = WRITTEN[:-1] + b', "mirror": "CgFy"}'


def test_the_claims_of_version_1_make_the_states_that_they_made():
    assert Claim(**{"session": "a", "after": "", "closed": False})(b"") == FIRST
    assert WriterState.decode(FIRST).appended(5, "r", None).encode() == WRITTEN
    assert Claim(**{"session": "b", "after": "a", "closed": False})(WRITTEN) == SECOND
    assert WriterState.decode(COPY).encode() == COPY
