"""`newkind words`: give a finished run what search by words and suggested names need."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from timm.data import ImageNetInfo

from newkind.core.errors import UserError
from newkind.core.progress import progress
from newkind.datasets.dataset import Dataset
from newkind.features.vectors import Floats, Indices, Points, unit
from newkind.runs import files
from newkind.runs.folder import RunFolder, locked
from newkind.runs.history import find_earlier
from newkind.runs.image_text import read_image_text
from newkind.runs.run import Run
from newkind.runs.shard_rows import shard_rows
from newkind.trainer.config.schema import FULL_SIZE, SIGLIP, SMALL_SIZE, ModelSection
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.views import Views
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.prepare.auto import decoding_workers
from newkind.trainer.prepare.inputs import load_backbone
from newkind.trainer.prepare.saved import saved_config
from newkind.words.export import export_text_encoder
from newkind.words.naming import CLASS_SAMPLE, centre_of, judge, with_old_classes
from newkind.words.store import ImageEmbeddings, WordsFolder, WordsManifest
from newkind.words.text_encoder import TOKENIZER, TextEncoder, encoder_folder, plain_words

log = logging.getLogger(__name__)

CHUNK_ITEMS = 512  # at most this much work is lost when the command is stopped
SIGLIP_FAMILY = "google/siglip2-"


def add_words(run: Run, vocabulary: Sequence[str] | None = None, model: str | None = None) -> None:
    """Whatever is there already is kept, so a second call goes on where the first stopped.

    Args:
        vocabulary: the names to suggest. None keeps the list that the run or the round before
            has, and an empty one goes back to general nouns.
        model: a SigLIP 2 on the Hugging Face Hub, or in a folder.
    """
    folder = WordsFolder(run.folder / files.WORDS)
    with locked(run.folder, files.WORDS_LOCK):
        before = _latest_manifest(run)
        model = model or (before and before.model) or _own_model(run) or SIGLIP
        if vocabulary is None and before is not None and before.own_list:
            vocabulary = before.names[: before.offered]

        key = export_text_encoder(model)
        images = folder.images(key)
        _add_images(run, images, model, key)

        offered = list(vocabulary or general_nouns())
        centres = _old_centres(run, images)
        names = with_old_classes(offered, list(centres))
        embeddings = TextEncoder(encoder_folder(key)).embed_lists(offered, names.added)
        verdict = judge(np.array(list(centres.values())), embeddings, names.old)
        manifest = WordsManifest(
            model=str(Path(model).resolve()) if Path(model).is_dir() else model,
            encoder=key,
            names=(*offered, *names.added),
            offered=len(offered),
            own_list=bool(vocabulary),
            old=tuple(names.old.tolist()),
            names_file=f"names-{uuid.uuid4().hex[:12]}.npy",
            verdict=verdict,
        )
        folder.complete(manifest, embeddings)
    log.info(verdict.message)
    run.write_report()


def expects_words(run: Run) -> bool:
    """Whether the run has image-text embeddings of its own, or the round before had words."""
    return _own_model(run) is not None or _latest_manifest(run) is not None


def general_nouns() -> list[str]:
    """The first name of each ImageNet-1k class (Deng et al., 2009), as timm ships them."""
    nouns: dict[str, str] = {}
    for synonyms in ImageNetInfo().label_descriptions():
        noun = synonyms.split(",")[0].strip()
        nouns.setdefault(plain_words(noun), noun)
    return list(nouns.values())


def _own_model(run: Run) -> str | None:
    """The run's backbone, if it is one that has a text tower."""
    if next(read_image_text(run.results), None) is None:
        return None
    backbone = saved_config(RunFolder(run.folder)).model.backbone
    is_whole = backbone.startswith(SIGLIP_FAMILY) or Path(backbone, TOKENIZER).is_file()
    return backbone if is_whole else None


def _earlier_folders(run: Run) -> Iterator[WordsFolder]:
    for earlier in run.results.summary.earlier:
        found = find_earlier(run.results, earlier)
        if found is not None:
            yield WordsFolder(found.run / files.WORDS)


def _latest_manifest(run: Run) -> WordsManifest | None:
    folders = [WordsFolder(run.folder / files.WORDS), *_earlier_folders(run)]
    return next(filter(None, (folder.manifest() for folder in folders)), None)


def _add_images(run: Run, images: ImageEmbeddings, model: str, key: str) -> None:
    """Take what training and earlier rounds have computed, and embed only the rest."""
    digests = run.items.digests
    if public_name(model) == run.results.summary.backbone:
        for rows, embeddings in read_image_text(run.results):
            own = digests[run.items.at_rows(rows)]
            if not images.has(own).all():
                images.add(own, embeddings)
    for folder in _earlier_folders(run):
        images.take_from(folder.images(key), digests)

    missing = ~images.has(digests)
    if not missing.any():
        return
    rows = shard_rows(run)
    lost = missing & (rows < 0)
    if (lost & run.items.this_round).any():
        raise UserError(
            f"{lost.sum():,} of the images of {run.folder} are not in its shards. If those have "
            "moved, say where to with --shards."
        )
    if lost.any():
        log.warning("%s images of earlier rounds are gone, so words cannot find them.", lost.sum())
    wanted = np.unique(rows[missing & ~lost])
    if len(wanted):
        with progress("Embedding the images", len(digests), len(digests) - len(wanted)) as task:
            for chunk_digests, embeddings in _embedded(run, wanted, model):
                images.add(chunk_digests, embeddings)
                task.advance(len(embeddings))


def _embedded(run: Run, rows: Indices, model: str) -> Iterator[tuple[Indices, Points]]:
    """The digests and embeddings of some sorted rows of `run.images`, a chunk at a time."""
    assert run.images is not None
    own = run.results.summary.preprocessing
    size = SMALL_SIZE if own.size <= SMALL_SIZE else FULL_SIZE
    preprocessing = own.model_copy(update={"size": size})
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    prefix, tail = load_backbone(ModelSection(backbone=model, image_size=size)).to(device)

    rounds = [(0, run.images)] if isinstance(run.images, Dataset) else run.images.parts
    for first_row, dataset in rounds:
        left = rows[(rows >= first_row) & (rows < first_row + len(dataset))] - first_row
        views = Views(dataset, preprocessing, flip=False)
        encoder = Encoder(views, prefix, device, bf16=False, workers=decoding_workers(device))
        chunk: list[Points] = []
        for tokens in encoder.centre_views(left):
            with torch.no_grad():
                chunk.append(unit(tail(tokens).cpu().numpy()))
            count = sum(map(len, chunk))
            if count >= min(CHUNK_ITEMS, len(left)):
                yield dataset.digests[left[:count]], np.concatenate(chunk)
                left = left[count:]
                chunk = []


def _old_centres(run: Run, images: ImageEmbeddings) -> dict[str, Floats]:
    """By label, from the items that a person labelled."""
    state = run.state
    centres = {}
    for label in sorted(cluster.label for cluster in state.classes if cluster.status == "old"):
        members = run.items.digests[state.known == state.index[label]]
        sample = np.sort(members[images.has(members)])[:CLASS_SAMPLE]
        if len(sample):
            centres[label] = centre_of(images.of(sample))
    return centres
