from benchmarks.review import measure
from newkind.core.tables import write_table
from tests.runs.synthetic import blobs, means, old_and_new, write_run


def test_the_simulated_person_finds_what_training_missed(tmp_path):
    features, labels, truth = blobs([160, 160, 20, 20], old=2)
    prototypes = means(features, truth)[:2]
    write_run(tmp_path / "run", features, labels, prototypes, old_and_new("ab", []))
    rows = [(f"{row:05d}.png", "abcd"[label]) for row, label in enumerate(truth)]
    write_table(tmp_path / "truth.csv", ("path", "label"), rows)
    assert measure(tmp_path / "run", tmp_path, test=False) == {
        "right at the start": "80.0",
        "right, with 5% of the pile seen": "100.0",
        "new classes found by then": "2 of 2",
        "share seen until 95% is right": "5.0%",
    }
