import time

from newkind.core.parallel import ordered_map


def test_results_do_not_wait_for_a_slow_producer_to_fill_the_window():
    """Progress is counted from the results, so a lag would inflate the time that is left."""
    produced = []

    def slowly():
        for value in range(1000):
            produced.append(value)
            yield value
            time.sleep(0.01)

    results = ordered_map(str, slowly(), threads=500)
    assert [next(results), next(results)] == ["0", "1"]
    assert len(produced) < 1000
