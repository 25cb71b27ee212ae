"""The method on frozen features with no training, over many piles redrawn from each set.

    python -m benchmarks.redrawn FEATURES/*.npz --tables published redrawn honesty ablations

`benchmarks.frozen_features` writes the files. `--tables weights` fits the evidence's weights.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.linear import ridge_scores
from benchmarks.pile_scores import found_classes, score_pile
from benchmarks.redrawn_piles import Images, load, redraw
from newkind.features.candidates import rank_candidates
from newkind.features.clustering import Clustering, ItemFeatures
from newkind.features.evidence import EvidenceWeights
from newkind.features.lda import TEMPERATURE
from newkind.features.new_classes import Rules
from newkind.features.self_training import held_out_scores
from newkind.features.tree import ward_tree
from newkind.features.unknown import fit_novelty_detector
from newkind.features.vectors import Labels, group_means, one_hot, unit
from newkind.runs.accuracy import matched

Row = list[object]

SEPARABLE_F1, SEPARABLE_IMAGES = 0.9, 8
SURE = 0.9


class Sorted:
    """One pile, as a quick look sorts it."""

    def __init__(self, images: Images, seed: int = 0) -> None:
        self.images = images
        self.in_pile = images.labels < 0
        everything = np.ones(len(images.labels), bool)
        pile = ItemFeatures(
            images.features, images.labels, images.labels, images.groups, everything
        )
        self.clustering = Clustering(pile, find_bursts=False, seed=seed)

    @cached_property
    def classifier(self):
        return self.clustering.classifier(self.clustering.count())

    def embed(self, features: np.ndarray) -> np.ndarray:
        return unit(self.classifier.projection(self.clustering.metric(features)))

    def score(self, clusters: Labels | None = None, candidates=()) -> dict[str, float]:
        clusters = self.classifier.clusters if clusters is None else clusters
        truth = self.images.truth[self.in_pile]
        return score_pile(truth, clusters[self.in_pile], self.images.old_classes, candidates)

    def summary(self) -> dict[str, float]:
        images = self.images
        candidates = rank_candidates(
            self.clustering.points, images.labels, images.groups, self.classifier.clusters
        )
        place_in_pile = np.cumsum(self.in_pile) - 1
        scores = self.score(candidates=[place_in_pile[items] for items in candidates])
        scores["linear"] = self.linear()
        scores["given"] = self.score(self.clustering.classifier(images.classes).clusters)["all"]
        is_new = images.truth[self.in_pile] >= images.old_classes
        familiarity = self.clustering.evidence.of_points[self.clustering.pools, 0][self.in_pile]
        scores["separable"], scores["of_those"] = self.separable()
        scores["auroc"] = roc_auc_score(is_new, -familiarity) if is_new.any() else np.nan
        return scores

    def linear(self) -> float:
        """All, for a ridge classifier that knows no new class."""
        scores = ridge_scores(self.images.features, self.images.labels)
        return self.score(group_means(scores, self.images.groups).argmax(axis=1))["all"]

    def separable(self) -> tuple[int, int]:
        """The new classes of 8 images or more that the features separate, and those found of them.

        They separate a class if a ridge classifier that has all labels but a group's gets an F1
        of 0.9 for it.
        """
        images = self.images
        targets = one_hot(images.truth, images.classes)
        scores = held_out_scores(unit(images.features), images.truth, images.classes, images.groups)
        predicted = one_hot(group_means(scores, images.groups).argmax(axis=1), images.classes)
        f1 = f1_score(targets, predicted, average=None, zero_division=0)
        is_separable = (f1 >= SEPARABLE_F1) & (targets.sum(axis=0) >= SEPARABLE_IMAGES)
        is_separable[: images.old_classes] = False
        found = found_classes(images.truth[self.in_pile], self.classifier.clusters[self.in_pile])
        return int(is_separable.sum()), int(is_separable[found].sum())

    def confidence(self) -> np.ndarray:
        """[pile] as `assignments.csv` has it, but at the default temperature."""
        features, fit, pools = self.images.features, self.classifier, self.clustering.pools
        scores = group_means(self.embed(features), pools) @ fit.means.T + fit.biases
        confidence = softmax(scores / TEMPERATURE, axis=1).max(axis=1)
        confidence *= self.detector.chance_known(self.familiarity(group_means(features, pools)))
        confidence *= self.clustering.chance_real(fit.clusters, len(fit.means))[fit.clusters]
        return confidence[self.in_pile]

    def right(self) -> np.ndarray:
        """[pile]"""
        return matched(self.images.truth[self.in_pile], self.classifier.clusters[self.in_pile])

    @cached_property
    def detector(self):
        images = self.images
        points = unit(self.clustering.metric(images.features))
        clusters = self.classifier.clusters
        return fit_novelty_detector(points, images.labels, clusters, images.groups)

    def familiarity(self, features: np.ndarray) -> np.ndarray:
        return self.detector.familiarity(unit(self.clustering.metric(features)))


class ImageSet:
    def __init__(self, file: Path, draws: int) -> None:
        self.name = file.stem
        self.images, self.test = load(file)
        self.published = Sorted(self.images)
        self.draws = [Sorted(redraw(self.images, seed)) for seed in range(draws)]
        self.without_new = [
            Sorted(redraw(self.images, 100 + seed, with_new=False)) for seed in range(draws)
        ]


def published(sets: list[ImageSet]) -> Iterator[Row]:
    """Each set as it is published."""
    yield ["Set", "Linear", "All", "All, 3 seeds", "True count", "New", "Found", "Shown", "False"]
    for one in sets:
        s = one.published.summary()
        seeds = [s["all"], *(Sorted(one.images, seed).score()["all"] for seed in (1, 2))]
        spread = f"{min(seeds):.1f} to {max(seeds):.1f}"
        counts = [s[key] for key in ("new", "found", "shown", "false")]
        yield [one.name, s["linear"], s["all"], spread, s["given"], *counts]


def redrawn(sets: list[ImageSet]) -> Iterator[Row]:
    """Means over the redrawn piles, ± a standard deviation."""
    yield [
        *("Set", "Linear", "All", "Over linear", "True count", "New", "Found", "Shown", "False"),
        *("Separable: found", "AUROC", "No new class: piles given one", "Over linear"),
    ]
    for one in sets:
        scores = [draw.summary() for draw in one.draws]
        column = {key: np.array([s[key] for s in scores]) for key in scores[0]}
        without_new = [draw.score() for draw in one.without_new]
        gains = [s["all"] - d.linear() for s, d in zip(without_new, one.without_new, strict=True)]
        yield [
            *(one.name, column["linear"].mean(), _spread(column["all"])),
            *(_spread(column["all"] - column["linear"]), column["given"].mean()),
            *(column[key].mean() for key in ("new", "found", "shown", "false")),
            f"{column['of_those'].sum()} of {column['separable'].sum()}",
            f"{np.nanmean(column['auroc']):.2f}",
            f"{sum(s['made'] > 0 for s in without_new)} of {len(without_new)}",
            _spread(np.array(gains)),
        ]


def honesty(sets: list[ImageSet]) -> Iterator[Row]:
    """`unfamiliar` on the test images, and confidence in the pile, in percent."""
    yield [
        *("Set", "Flagged", "AUROC, two classes kept out", "Sure", "Right of those"),
        *("Redrawn: right of the sure", "Confidence - accuracy", "The same with no new class"),
    ]
    for one in sets:
        run = one.published
        flagged = np.mean(run.familiarity(one.test.features) < run.detector.bar)
        auroc = np.mean([_kept_out_auroc(one, seed) for seed in range(3)])
        is_sure = run.confidence() >= SURE
        of_the_sure = np.concatenate([d.right()[d.confidence() >= SURE] for d in one.draws])
        yield [
            *(one.name, 100 * flagged, f"{auroc:.2f}", 100 * is_sure.mean()),
            *(100 * run.right()[is_sure].mean(), 100 * of_the_sure.mean()),
            *(_overconfidence(one.draws), _overconfidence(one.without_new)),
        ]


def _overconfidence(draws: list[Sorted]) -> str:
    return f"{100 * np.mean([d.confidence().mean() - d.right().mean() for d in draws]):+.1f}"


def _kept_out_auroc(one: ImageSet, seed: int) -> float:
    images = one.images
    new = np.arange(images.old_classes, images.classes)
    kept_out = np.random.default_rng(seed).choice(new, 2, replace=False)
    kept = ~np.isin(images.truth, kept_out)
    run = Sorted(Images(*(column[kept] for column in vars(images).values())))
    ordinary = run.familiarity(one.test.features[~np.isin(one.test.truth, kept_out)])
    strangers = run.familiarity(images.features[~kept])
    is_ordinary = np.arange(len(ordinary) + len(strangers)) < len(ordinary)
    return roc_auc_score(is_ordinary, np.concatenate([ordinary, strangers]))


def ablations(sets: list[ImageSet]) -> Iterator[Row]:
    """Without one rule: the change over all redrawn piles, ± a standard error."""
    yield ["Without", "All", "Found", "False", "Piles with no new class that get one"]
    draws = [draw for one in sets for draw in one.draws]
    without_new = [draw for one in sets for draw in one.without_new]
    whole = [draw.score(_estimated(draw.clustering)) for draw in draws]
    for name, variant in _variants(draws + without_new).items():
        scores = [draw.score(variant(draw.clustering)) for draw in draws]
        cells = []
        for key in ("all", "found", "false"):
            change = np.array([a[key] - b[key] for a, b in zip(scores, whole, strict=True)])
            cells.append(f"{change.mean():+.2f} ± {change.std() / np.sqrt(len(change)):.2f}")
        wrongly = sum(draw.score(variant(draw.clustering))["made"] > 0 for draw in without_new)
        yield [name, *cells, f"{wrongly} of {len(without_new)}"]


def _estimated(clustering: Clustering) -> Labels:
    return clustering.partition(clustering.count()).clusters


def _variants(draws: list[Sorted]) -> dict[str, Callable[[Clustering], Labels]]:
    rules, weights = Rules(), EvidenceWeights()

    def searching(rules: Rules) -> Callable[[Clustering], Labels]:
        def variant(clustering: Clustering) -> Labels:
            other = copy.copy(clustering)  # shares the evidence, which is the slow part
            other.rules, other._partitions = rules, {}
            for name in ("_estimated", "_found", "_old_classes_are_even"):
                vars(other).pop(name, None)
            return _estimated(other)

        return variant

    def without_weight(name: str) -> Callable[[Clustering], Labels]:
        """The others are fitted again."""
        return searching(replace(rules, weights=fit_weights(draws, without=name)))

    def without_even_sizes(clustering: Clustering) -> Labels:
        return clustering._found.clusters

    def without_settling(clustering: Clustering) -> Labels:
        return clustering.seeded(clustering.new_classes(clustering.evidence))

    return {
        "nothing": _estimated,
        "any new class": lambda clustering: clustering.old_classes,
        **{f"evidence: {name}": without_weight(name) for name in weights._fields[:-1]},
        "the least link": searching(replace(rules, least_link=0)),
        "the least images": searching(replace(rules, least_images=0)),
        "several trees": searching(replace(rules, trees=1, least_trees=1)),
        "the check after settling": searching(replace(rules, least_chance=0)),
        "settling, and its check": without_settling,
        "the rule for equal sizes": without_even_sizes,
    }


def weights(sets: list[ImageSet]) -> Iterator[Row]:
    """The evidence's weights, fitted on all sets, and without each in turn."""
    yield ["Without", *EvidenceWeights._fields]
    for left_out in [None, *sets]:
        draws = [d for one in sets if one is not left_out for d in one.draws + one.without_new]
        yield [left_out.name if left_out else "none", *(f"{w:.2f}" for w in fit_weights(draws))]


def fit_weights(draws: list[Sorted], without: str = "") -> EvidenceWeights:
    """Predict the share of a branch that is of new classes."""
    measures, shares, importance = map(np.concatenate, zip(*map(_branches, draws), strict=True))
    measures *= [name != without for name in EvidenceWeights._fields[:-1]]
    is_new = np.arange(2 * len(shares)) < len(shares)
    importance = np.concatenate([importance * shares, importance * (1 - shares)])
    model = LogisticRegression(C=100).fit(np.tile(measures, (2, 1)), is_new, importance)
    return EvidenceWeights(*model.coef_[0], model.intercept_[0])


def _branches(draw: Sorted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not hasattr(draw, "branches"):
        evidence = draw.clustering.evidence
        searched = evidence.unfamiliar
        tree = ward_tree(draw.clustering.search_points[searched])
        kept = (tree.sizes >= 3) & (tree.sizes <= 200)
        sizes = tree.sizes[kept]
        truth = draw.images.truth[draw.clustering.first_items][searched]
        shares = tree.totals(truth >= draw.images.old_classes)[kept] / sizes
        measures = evidence.measures(tree.totals(evidence.of_points[searched])[kept], sizes)
        draw.branches = measures, shares, np.sqrt(sizes / max(len(sizes), 30))
    return draw.branches


def _spread(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {values.std():.1f}"


def main() -> None:
    tables = {table.__name__: table for table in (published, redrawn, honesty, ablations, weights)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=["published", "redrawn"])
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()

    sets = [ImageSet(file, given.draws) for file in given.files]
    for name in given.tables:
        print(f"\n{tables[name].__doc__}\n")
        for number, row in enumerate(tables[name](sets)):
            cells = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row]
            print(f"| {' | '.join(cells)} |", flush=True)
            if number == 0:
                print("|---" + "|--:" * (len(row) - 1) + "|")


if __name__ == "__main__":
    main()
