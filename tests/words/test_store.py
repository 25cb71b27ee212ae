import numpy as np
import pytest

from newkind.core.errors import UserError
from newkind.words.store import MANIFEST, ImageEmbeddings, WordsFolder

DIGESTS = np.array([2**64 - 1, 5, 2**63, 2**64 - 2, 0], np.uint64)
EMBEDDINGS = np.arange(1, 16, dtype=np.float32).reshape(5, 3)


def test_embeddings_are_found_by_digest_across_chunks(tmp_path):
    images = ImageEmbeddings(tmp_path / "first")
    assert not images.has(DIGESTS).any()
    images.add(DIGESTS[:2], EMBEDDINGS[:2])
    images.add(DIGESTS[2:3], EMBEDDINGS[2:3])
    assert images.has(DIGESTS).tolist() == [True, True, True, False, False]
    expected = [EMBEDDINGS[2], np.zeros(3), EMBEDDINGS[0], EMBEDDINGS[0]]
    np.testing.assert_array_equal(images.of(DIGESTS[[2, 3, 0, 0]]), expected)

    later = ImageEmbeddings(tmp_path / "later")
    later.take_from(images, DIGESTS[1:])
    assert later.has(DIGESTS).tolist() == [False, True, True, False, False]


def test_a_damaged_chunk_and_a_later_format_are_named(tmp_path):
    ImageEmbeddings(tmp_path).add(DIGESTS, EMBEDDINGS)
    [chunk] = tmp_path.glob("*.npy")
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{chunk.name} is missing or damaged"):
        ImageEmbeddings(tmp_path).has(DIGESTS)
    (tmp_path / MANIFEST).write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade newkind"):
        WordsFolder(tmp_path).manifest()
