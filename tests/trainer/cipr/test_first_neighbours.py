import torch

from newkind.runs.accuracy import matched_accuracy
from newkind.trainer.cipr.first_neighbours import levels, merged_down
from newkind.trainer.model.network import unit


def blobs(noise):
    """Six classes of 32; half of the first three is labelled."""
    torch.manual_seed(0)
    truth = torch.arange(6).repeat(32)
    features = unit(torch.eye(16)[truth] + noise * torch.randn(len(truth), 16))
    return features, torch.where((truth < 3) & (torch.arange(len(truth)) < 96), truth, -1), truth


def test_first_round_links_neighbours_and_cuts_classes_into_chains():
    features, labels, _ = blobs(0.3)
    first = list(levels(features, labels))[1].members
    nearest = (features @ features.T).fill_diagonal_(-2).argmax(dim=1)
    assert (first == first[nearest])[labels < 0].all()
    for label in range(3):
        assert first[labels == label].unique(return_counts=True)[1].tolist() == [4, 4, 4, 4]


def test_different_labels_never_merge_however_mixed_the_features():
    features, labels, _ = blobs(5.0)
    hierarchy = list(levels(features, labels))
    for level in [*hierarchy, merged_down(hierarchy, 6), merged_down(hierarchy, 3)]:
        assert torch.equal(level.labels[level.members][labels >= 0], labels[labels >= 0])
    assert len(hierarchy[-1].sums) == 3


def test_merging_down_finds_the_classes():
    features, labels, truth = blobs(0.1)
    final = merged_down(list(levels(features, labels)), 6)
    assert len(final.sums) == 6
    assert matched_accuracy(truth.numpy(), final.members.numpy(), truth.numpy() < 3).all == 1
