"""An import of rows that are dated in the future."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.cards import held, plain, window


@pytest.mark.parametrize("zone", ["", "Z"])
@pytest.mark.parametrize("place", range(3))
def test_a_row_far_ahead_is_a_bad_row(bring, sink, frames, zone, place):
    rows = [f"2025-03-01T12:00:0{second}{zone},{second}\n" for second in (1, 2)]
    rows.insert(place, f"2099-01-01T00:00:00{zone},9\n")
    Path("card.csv").write_text("time,a\n" + "".join(rows))
    cause = f"line {place + 2}: 2099-01-01T00:00:00{zone} is over an hour ahead"
    refused = bring("card.csv")
    assert refused.status == 1 and cause in refused.err and "--skip-bad-rows" in refused.err
    assert cause in bring("card.csv", "--skip-bad-rows").out
    assert held(sink) == plain(1, 2)
    bring("card.csv", "--allow-future")
    assert window(sink).values.tolist() == [1, 2, 9]


def test_rows_that_a_zone_may_explain_are_skipped_only_once_it_is_given(bring, sink):
    soon = np.datetime64("now") + np.timedelta64(5, "h")
    Path("card.csv").write_text(f"time,a\n2025-03-01T13:00:01,1\n{soon},2\n")
    refused = bring("card.csv", "--skip-bad-rows")
    assert refused.status == 1 and "line 3" in refused.err and "--timezone" in refused.err
    bring("card.csv", "--skip-bad-rows", "--timezone", "+01:00")
    assert held(sink) == plain(1)
