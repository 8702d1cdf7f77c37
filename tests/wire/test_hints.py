"""An error's hint stays apart from its cause, also after it has crossed the wire."""

import pickle

import pytest

import rbnb
from rbnb.model.errors import cause_of, hint_of, with_hint
from rbnb.wire.transport import error_of_status, to_status


def sent(error):
    code, text, trailers = to_status(error)
    return error_of_status(code, text, dict(trailers))


def pickled(error):
    return pickle.loads(pickle.dumps(error))


@pytest.mark.parametrize("travel", [lambda error: error, sent, pickled])
@pytest.mark.parametrize("hint", ["", ": close that one"])
def test_the_message_is_the_cause_and_then_the_hint(travel, hint):
    error = travel(with_hint(rbnb.SourceBusy("'café: close' has a writer"), hint))
    assert type(error) is rbnb.SourceBusy
    assert str(error) == f"'café: close' has a writer{hint}"
    assert (cause_of(error), hint_of(error)) == ("'café: close' has a writer", hint)


def test_a_status_that_is_cut_short_loses_the_hint():
    error = sent(with_hint(rbnb.InvalidFrame("x" * 1000), "; flush it in parts"))
    assert (cause_of(error), hint_of(error)) == ("x" * 600, "")
