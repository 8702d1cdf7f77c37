from rbnb.system.backoff import Backoff


def test_delays_grow_to_the_longest_and_start_again_after_a_success():
    backoff = Backoff(0.25, 1.5)
    assert [backoff.next_delay() for _ in range(5)] == [0.25, 0.5, 1.0, 1.5, 1.5]
    backoff.reset()
    assert backoff.next_delay() == 0.25
