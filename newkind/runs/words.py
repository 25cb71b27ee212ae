"""A run's words, once `newkind words` has added them: searching its items, and naming them."""

import shlex
from functools import cached_property, lru_cache
from pathlib import Path

from newkind.core.errors import UserError
from newkind.features.vectors import Floats, Indices, Points
from newkind.runs import files
from newkind.words.naming import Namer
from newkind.words.store import WordsFolder, WordsManifest
from newkind.words.text_encoder import GRAPH, TextEncoder, encoder_folder


class RunWords:
    """Suggesting names needs only the run's own files. A search needs the text encoder too."""

    def __init__(self, run: Path, manifest: WordsManifest) -> None:
        self.manifest = manifest
        self._run = run
        self._folder = WordsFolder(run / files.WORDS)
        self._images = self._folder.images(manifest.encoder)
        self._query = lru_cache(256)(self._embed_query)

    @cached_property
    def name_embeddings(self) -> Points:
        """[V, D] of the manifest's names."""
        return self._folder.name_embeddings(self.manifest)

    @cached_property
    def namer(self) -> Namer:
        manifest = self.manifest
        return Namer(manifest.names, self.name_embeddings, manifest.offered, manifest.verdict)

    def embeddings(self, digests: Indices) -> Points:
        """[n, D] of these items; zeros for one whose image was not there to be embedded."""
        return self._images.of(digests)

    def query(self, text: str) -> Floats:
        """[D] the direction in which the items that show `text` lie."""
        return self._query(text)

    @property
    def can_search(self) -> bool:
        """False where the run has been copied to a machine that lacks the text encoder."""
        return (encoder_folder(self.manifest.encoder) / GRAPH).is_file()

    def _embed_query(self, text: str) -> Floats:
        return self._encoder.embed([text])[0]

    @cached_property
    def _encoder(self) -> TextEncoder:
        if not self.can_search:
            raise UserError(f"This machine lacks the text encoder. Run: {words_command(self._run)}")
        return TextEncoder(encoder_folder(self.manifest.encoder))


def open_words(run: Path) -> RunWords | None:
    manifest = WordsFolder(run / files.WORDS).manifest()
    return None if manifest is None else RunWords(run, manifest)


def words_command(run: Path) -> str:
    return f"newkind words {shlex.quote(str(run))}"
