"""However frames of several forms are queued, dropped and batched, they leave as they came."""

from itertools import repeat

from hypothesis import given
from hypothesis import strategies as st

from rbnb.client import outbox
from rbnb.client.framer import Framer
from rbnb.client.outbox import Outbox
from rbnb.client.rows import pack

FORMS = {"a": float, "b": float, "text": str, "large": lambda number: [number] * 300}
STEPS = st.lists(st.tuples(st.sampled_from([*FORMS, "send", "ack", "drop"]), st.integers(1, 40)))


def frames_in(batch):
    block = pack(batch.frames, batch.count)
    assert block.count == batch.count
    for number in range(block.count):
        (track,) = block.slice(number, number + 1).tracks
        (column,) = track.columns
        yield column.names[0], column.values(0, 0, 1).tolist()[0], track.timing.first


@given(STEPS)
def test_against_a_list(steps):
    box, framer, waiting, flushed = Outbox(8000), Framer("lab"), [], 0

    def send():
        box.send_frames(allow_future=False)
        batch = box.sent[-1]
        assert list(frames_in(batch)) == waiting[: batch.count]
        assert batch.count == 1 or batch.size <= box.limit // 4
        del waiting[: batch.count]

    for step, count in steps:
        if step in FORMS:
            for number in range(flushed, flushed := flushed + count):
                box.add(framer.row({step: FORMS[step](number)}, None, number, False))
                waiting.append((step, FORMS[step](number), number))
        elif step == "drop":
            before = box.dropped
            box.drop_oldest()
            del waiting[: box.dropped - before]
            assert box.size <= box.limit or len(waiting) <= 1
        elif step == "send" and waiting:
            send()
        elif step == "ack" and box.sent:
            box.acknowledge()
        assert box.pending == len(waiting) + sum(batch.count for batch in box.sent)
        assert box.flushed == flushed
    while waiting:
        send()
    while box.sent:
        box.acknowledge()
    assert (box.size, box.pending, box.settled) == (0, 0, flushed)


def test_a_signal_handler_may_flush_while_the_form_changes(monkeypatch):
    box, framer = Outbox(1 << 20), Framer("lab")

    def flush(names):
        for name in names:
            box.add(framer.row({name: float(ord(name))}, None, 0, False))

    def interrupted(value):
        monkeypatch.undo()
        flush("hhh")
        return repeat(value)

    flush("aaa")
    monkeypatch.setattr(outbox, "repeat", interrupted)
    flush("bb")
    box.send_frames(allow_future=False)
    assert list(frames_in(box.sent[0])) == [(name, ord(name), 0) for name in "aaahhhbb"]
