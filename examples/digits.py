"""The whole way of work from Python: a quick look, review, publishing, predicting, an export.

    python examples/digits.py runs/digits

It has labels for the digits 0 to 4, and finds 5 to 9. The images come with scikit-learn (Alpaydin
and Kaynak, UCI). Their true classes stand in for the person who would review them.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import newkind

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CHECKED_PER_CLUSTER = 8


def main(out: Path, backbone: str = "facebook/dinov2-small") -> None:
    digits = load_digits()
    images = [Image.fromarray((255 - 15 * pixels).astype(np.uint8)) for pixels in digits.images]
    examples = [(image, NAMES[digit]) for image, digit in zip(images, digits.target, strict=True)]
    labelled = [(image, name) for image, name in examples[:200] if name in NAMES[:5]]
    pile = examples[200:600]
    fresh = examples[600:800]

    # A first look, with no training. Paths or a DataFrame would do as well as PIL images.
    run = newkind.discover(
        labelled,
        [image for image, _ in pile],
        out / "run",
        classes=len(NAMES),
        quick=True,
        settings={"model.backbone": backbone, "model.image_size": 56},
    )

    # The rows are in the order of the pile. Check a few images of each cluster.
    results = newkind.read_results(run)
    clusters = defaultdict(list)
    for path, cluster, (_, name) in zip(results["path"], results["cluster"], pile, strict=True):
        clusters[cluster].append((path, name))
    review = newkind.Review(run)
    for members in clusters.values():
        review.decide(dict(members[:CHECKED_PER_CLUSTER]))
    review.publish()

    predictions = newkind.Model(run).predict(image for image, _ in fresh)
    right = [p.label == name for p, (_, name) in zip(predictions, fresh, strict=True)]
    print(f"Right on {len(fresh)} fresh images: {np.mean(right):.0%}")

    exported = newkind.write_dataset(
        run, out / "dataset", "imagefolder", with_labelled=True, checked=True, test=0.2
    )
    print(f"Exported {exported.splits} to {out / 'dataset'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
