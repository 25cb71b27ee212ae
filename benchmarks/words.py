"""Search by words and suggested names: accuracy, speed, and agreement with `transformers`.

    python -m benchmarks.words sets DATA/grocery DATA/cifar100 DATA/birds DATA/plankton DATA/blood
    python -m benchmarks.words speed
    python -m benchmarks.words reference

A set's folder holds labelled/, unlabelled/ and truth.csv, or test/ and test-truth.csv for those
named in --small. The truth scores the result, and labels half of each old class of a small set.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.machine import describe
from newkind.core.images import Preprocessing
from newkind.features.kmeans import kmeans
from newkind.features.vectors import Indices, Labels, Points, unit
from newkind.runs import files
from newkind.runs.run import Run
from newkind.runs.truth import read_truth
from newkind.trainer.config.schema import SIGLIP, SMALL_SIZE, ModelSection
from newkind.words.export import export_text_encoder
from newkind.words.naming import Namer, Verdict, centre_of, judge, with_old_classes
from newkind.words.ranking import Ranker, best_first
from newkind.words.store import WordsFolder, WordsManifest
from newkind.words.text_encoder import PROMPT, TextEncoder, encoder_folder, plain_words
from tests.review.apps import Script
from tests.runs.synthetic import blobs, means, old_and_new, write_run

HITS = 10
PURITY = 0.7
LEAST_IMAGES = 3  # in a cluster that is scored
WRONG_NAMES = 10  # for each true name of a new class
SEEDS = range(5)
SMALL = ("cifar100", "birds", "plankton", "blood")


class EmbeddedSet(NamedTuple):
    names: list[str]
    old: Indices  # into `names`
    embeddings: Points
    truth: Labels
    labelled: np.ndarray  # [n] booleans


def embed_images(paths: list[Path]) -> Points:
    import torch

    from newkind.trainer.prepare.inputs import load_backbone

    prefix, tail = load_backbone(ModelSection(backbone=SIGLIP, image_size=SMALL_SIZE))
    prepare = Preprocessing(size=SMALL_SIZE).prepare
    pixels = torch.from_numpy(np.stack([prepare(path.read_bytes()) for path in paths]))
    with torch.no_grad():
        return torch.cat([tail(prefix(batch)) for batch in pixels.split(32)]).numpy()


def load_set(folder: Path, work: Path, *, small: bool) -> EmbeddedSet:
    old = sorted(entry.name for entry in (folder / "labelled").iterdir())
    file = work / f"{folder.name}.npz"
    if not file.exists():
        pile, table = ("test", "test-truth.csv") if small else ("unlabelled", "truth.csv")
        images = {folder / pile / path: name for path, name in read_truth(folder / table).items()}
        if not small:
            images |= {path: name for name in old for path in folder.glob(f"labelled/{name}/*")}
        work.mkdir(parents=True, exist_ok=True)
        np.savez(
            file,
            embeddings=embed_images(list(images)),
            classes=list(images.values()),
            labelled=[path.is_relative_to(folder / "labelled") for path in images],
        )
    saved = np.load(file)
    names, truth = np.unique(saved["classes"], return_inverse=True)
    old_classes = np.flatnonzero(np.isin(names, old))
    labelled = np.zeros(len(truth), bool) if small else saved["labelled"]
    if small:
        for label in old_classes:
            labelled[np.flatnonzero(truth == label)[::2]] = True
    return EmbeddedSet(names.tolist(), old_classes, unit(saved["embeddings"]), truth, labelled)


def search_precision(data: EmbeddedSet, texts: Points, rivals: Points) -> float:
    """With no `rivals`, by the cosine alone."""
    pile = np.flatnonzero(~data.labelled)
    ranker = Ranker(data.embeddings, rivals)
    shares = []
    for label in np.setdiff1d(data.truth[pile], data.old):
        [scores] = ranker.scores(texts[[label]])
        hits = best_first(pile, scores)[:HITS]
        possible = min(HITS, (data.truth[pile] == label).sum())
        shares.append((data.truth[hits] == label).sum() / possible)
    return float(np.mean(shares))


def new_clusters(data: EmbeddedSet, seed: int) -> Iterator[tuple[Indices, int, float]]:
    """The members, commonest class and purity of each new cluster of semi-supervised k-means."""
    labels = np.where(data.labelled, np.searchsorted(data.old, data.truth), -1)
    points = unit(data.embeddings - data.embeddings.mean(axis=0))
    clusters = kmeans(points, len(data.names), labels=labels, seed=seed).clusters
    for cluster in range(len(data.old), len(data.names)):
        members = np.flatnonzero(clusters == cluster)
        if len(members) >= LEAST_IMAGES:
            counts = np.bincount(data.truth[members])
            yield members, int(counts.argmax()), counts.max() / len(members)


def score_set(data: EmbeddedSet, encoder: TextEncoder, nouns: list[str]) -> list[str]:
    known = dict(zip(nouns + data.names, encoder.embed_lists(nouns, data.names), strict=True))
    texts = np.array([known[name] for name in data.names])
    old_names = [data.names[label] for label in data.old]
    centres = [centre_of(data.embeddings[data.labelled & (data.truth == k)]) for k in data.old]
    verdict = judge(np.array(centres), texts, data.old)

    def namer(offered: list[str]) -> Namer:
        names = offered + with_old_classes(offered, old_names).added
        return Namer(names, np.array([known[name] for name in names]), len(offered), verdict)

    own_words = {plain_words(name) for name in data.names}
    others = [noun for noun in nouns if plain_words(noun) not in own_words]
    new_names = [name for name in data.names if name not in old_names]
    named = pure = wrong = misled = clusters = 0
    by_seed = []
    for seed in SEEDS:
        drawn = np.random.default_rng(seed).permutation(others)[: WRONG_NAMES * len(new_names)]
        with_truth = namer(new_names + drawn.tolist())
        without_truth = namer(drawn.tolist())
        found = []
        for members, label, purity in new_clusters(data, seed):
            centre = centre_of(data.embeddings[members])
            names = with_truth.suggest(centre)
            clusters += 1
            wrong += bool(names) and data.names[label] not in names
            misled += bool(without_truth.suggest(centre))
            if purity >= PURITY and label not in data.old:
                found.append(data.names[label] in names)
        named += sum(found)
        pure += len(found)
        by_seed += [np.mean(found)] if found else []

    rivals = texts[data.old if verdict.works else data.old[:0]]
    by_cosine = search_precision(data, texts, texts[:0])
    spread = f" ({min(by_seed):.0%} to {max(by_seed):.0%})" if by_seed else ""
    return [
        f"{verdict.right} of {verdict.classes}",
        f"{search_precision(data, texts, rivals):.0%} ({by_cosine:.0%})",
        f"{named} of {pure}{spread}",
        f"{wrong} of {clusters}",
        f"{misled} of {clusters}",
    ]


def sets(folders: list[Path], small: list[str], work: Path, encoder: TextEncoder) -> None:
    from newkind.trainer.words import general_nouns

    print(
        "| Set | Old classes named | Search (by cosine alone) | Pure clusters named "
        "| Only wrong names | Suggests, with no true name listed |\n|---|---|---|---|---|---|"
    )
    for folder in folders:
        data = load_set(folder, work, small=folder.name in small)
        row = [folder.name, *score_set(data, encoder, general_nouns())]
        print(f"| {' | '.join(row)} |", flush=True)


def speed(key: str, images: int = 100_000, classes: int = 20, width: int = 768) -> None:
    """The whole route in review, with the real text encoder and random image embeddings."""
    features, labels, truth = blobs([images // classes] * classes, old=classes // 2)
    labels[np.arange(images) % 100 > 0] = -1
    names = [f"class {n}" for n in range(classes // 2)]
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        run = Path(temporary)
        clusters = old_and_new(names, range(classes // 2, classes))
        write_run(run, features, labels, means(features, truth), clusters)
        folder = WordsFolder(run / files.WORDS)
        for digests in np.array_split(Run(run).items.digests, 200):
            embeddings = unit(random.standard_normal((len(digests), width), np.float32))
            folder.images(key).add(digests, embeddings)
        manifest = WordsManifest(
            model=SIGLIP,
            encoder=key,
            names=tuple(names),
            offered=len(names),
            own_list=False,
            old=tuple(range(len(names))),
            names_file="names.npy",
            verdict=Verdict(classes=len(names), right=len(names), typical_score=0.1),
        )
        folder.complete(manifest, unit(random.normal(size=(len(names), width))))

        app = Script.in_process(run)
        app.get("search", text="")
        before = psutil.Process().memory_info().rss
        for text in ("a first search", "owl", "a red bus", "two people on a beach"):
            began = time.process_time()
            app.get("search", text=text)
            print(f"{text!r} over {images:,} images: {time.process_time() - began:.2f} CPU s")
        added = psutil.Process().memory_info().rss - before
        print(f"The text encoder added {added / 1e6:.0f} MB.")


def reference(encoder: TextEncoder) -> None:
    """Tokens, padding, and both towers' embeddings, against `transformers`."""
    import torch

    # `transformers` needs Hugging Face's `kernels`, which the checkout's folder of that name hides.
    checkout = Path(__file__).resolve().parents[1]
    sys.path[:] = [place for place in sys.path if Path(place).resolve() != checkout]
    from transformers import AutoTokenizer, SiglipModel

    names = ["owl", "Crème_Brûlée", "自転車", "🦉 no. 42", "a very long text " * 40]
    texts = [PROMPT.format(plain_words(name)) for name in names]
    padding = {"padding": "max_length", "max_length": 64, "truncation": True}
    ids = AutoTokenizer.from_pretrained(SIGLIP)(texts, return_tensors="pt", **padding).input_ids
    print("The tokens are equal:", np.array_equal(ids.numpy(), encoder.tokenize(texts)))

    from newkind.trainer.prepare.inputs import load_backbone

    model = SiglipModel.from_pretrained(SIGLIP).eval()
    prefix, tail = load_backbone(ModelSection(backbone=SIGLIP, image_size=224))
    noise = torch.Generator().manual_seed(0)
    image = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8, generator=noise)
    with torch.no_grad():
        pixels = image.permute(0, 3, 1, 2) / 127.5 - 1
        pairs = {
            "text": (encoder.embed(names), model.text_model(ids).pooler_output),
            "image": (tail(prefix(image)).numpy(), model.vision_model(pixels).pooler_output),
        }
    for tower, (ours, theirs) in pairs.items():
        distance = np.linalg.norm(unit(ours) - unit(theirs.numpy()), axis=1).max()
        print(f"The largest distance between unit {tower} embeddings: {distance:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["sets", "speed", "reference"])
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--small", nargs="*", default=SMALL, metavar="SET")
    parser.add_argument("--work", type=Path, default=Path("runs/words"), help="keeps embeddings")
    given = parser.parse_args()

    key = export_text_encoder(SIGLIP)
    if given.part == "speed":
        speed(key)
    elif given.part == "reference":
        reference(TextEncoder(encoder_folder(key)))
    else:
        sets(given.folders, given.small, given.work, TextEncoder(encoder_folder(key)))
    print(describe())


if __name__ == "__main__":
    main()
