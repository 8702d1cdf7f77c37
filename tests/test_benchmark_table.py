from benchmarks.table import Row, alternate, markdown


def test_a_row_is_judged_against_its_best_rival():
    speed = Row("Fast", "MB/s", {"rbnb": [30, 10, 20], "a": [5], "b": [10]}, ("at least", 3))
    delay = Row("Soon", "ms", {"rbnb": [1.234], "a": [2], "b": [8]}, ("at most", 1))
    assert markdown([speed, delay]).splitlines()[2:] == [
        "| Fast, MB/s | 20 (10 to 30) | a: 5; b: 10 | 2.00 | at least 3: **missed** |",
        "| Soon, ms | 1.23 | a: 2; b: 8 | 0.62 | at most 1: met |",
    ]


def test_contenders_take_turns_to_go_first():
    class Benchmark:
        def pedantic(self, run, rounds, warmup_rounds):
            for _ in range(rounds + warmup_rounds):
                run()

    turns = iter(range(9))
    runs = alternate(Benchmark(), dict.fromkeys("abc", lambda: next(turns)), rounds=2)
    assert runs == {"a": [5, 7], "b": [3, 8], "c": [4, 6]}
