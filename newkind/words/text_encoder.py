"""The text tower of SigLIP 2, run by ONNX Runtime from one copy that all runs share."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from newkind.core.atomic import replacing
from newkind.core.cache_folder import cache_root
from newkind.core.cpus import cpu_count
from newkind.core.progress import progress
from newkind.core.tables import fold
from newkind.features.vectors import Indices, Points, unit

TOKENIZER = "tokenizer.model"
TOKEN_TABLE = "tokens.npy"  # 70% of the tower's weights, of which a query reads a few rows
GRAPH = "text.onnx"  # written last, so it marks the copy as complete

PROMPT = "this is a photo of {}."
BATCH_NAMES = 16


def encoder_folder(key: str) -> Path:
    """Where the copy of the text tower with this key is kept."""
    return cache_root() / "words" / key


def plain_words(name: str) -> str:
    """`Sweet_Pepper` and `sweet-pepper` as the model was trained to read them: `sweet pepper`."""
    return fold(name.replace("_", " ").replace("-", " "))


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
        import onnxruntime as ort  # slow to import, and only a search needs it

        self._folder = folder
        self._tokenizer = SentencePieceProcessor(model_proto=(folder / TOKENIZER).read_bytes())
        self._table = np.load(folder / TOKEN_TABLE, mmap_mode="r")
        options = ort.SessionOptions()
        options.intra_op_num_threads = cpu_count()
        self._session = ort.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        self._length = self._session.get_inputs()[0].shape[1]

    def tokenize(self, texts: Sequence[str]) -> Indices:
        """[n, T] cut or padded to the full length: the model has no mask, and reads the padding."""
        ids = np.full((len(texts), self._length), self._tokenizer.pad_id())
        for row, text in enumerate(texts):
            tokens = self._tokenizer.encode(text)[: self._length - 1]
            tokens.append(self._tokenizer.eos_id())
            ids[row, : len(tokens)] = tokens
        return ids

    def embed(self, names: Sequence[str]) -> Points:
        """[n, D] unit length: where photos of these things lie."""
        ids = self.tokenize([PROMPT.format(plain_words(name)) for name in names])
        [embeddings] = self._session.run(None, {"tokens": self._table[ids].astype(np.float32)})
        return unit(embeddings)

    def embed_lists(self, *lists: Sequence[str]) -> Points:
        """`embed` for long lists, end to end. They are cached, so none is computed twice."""
        batches = []
        with progress("Embedding the names", sum(map(len, lists))) as task:
            for names in lists:
                for start in range(0, len(names), BATCH_NAMES):
                    batches.append(self._cached(names[start : start + BATCH_NAMES]))
                    task.advance(len(batches[-1]))
        return np.concatenate(batches)

    def _cached(self, names: Sequence[str]) -> Points:
        key = hashlib.sha256("\n".join([PROMPT, *map(plain_words, names)]).encode()).hexdigest()
        file = self._folder / "names" / f"{key[:32]}.npy"
        if not file.is_file():
            with replacing(file) as aside, aside.open("wb") as out:
                np.save(out, self.embed(names))
        embeddings: Points = np.load(file)
        return embeddings
