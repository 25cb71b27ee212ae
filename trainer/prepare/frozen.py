"""The sample as its frozen features sort it. Training starts from this."""

from newkind.features.clustering import Clustering, ItemFeatures
from newkind.trainer.prepare.sample import Sample


class FrozenClustering(Clustering):
    """Nothing is computed until it is asked for, and only the main rank asks."""

    def __init__(
        self,
        sample: Sample,
        middle_blocks: tuple[int, ...],
        *,
        find_bursts: bool,
        seed: int,
    ) -> None:
        pile = ItemFeatures(
            sample.features(middle_blocks),
            labels=sample.labels,
            pseudo_labels=sample.pseudo_labels,
            groups=sample.groups,
            drawn=sample.drawn,
            shares_frame=sample.shares_frame,
            held_out=sample.held_out,
        )
        super().__init__(pile, find_bursts=find_bursts, seed=seed)
        self.sample = sample
        self.middle_blocks = middle_blocks
