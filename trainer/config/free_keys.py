"""The keys that change nothing that is learnt, and so may change when a run is resumed."""

FREE_KEYS = (
    "output",
    "data.shards",  # the data set is compared by content
    "data.cache",
    "data.workers",
    "model.trial_backbones",
    "train.from",  # so is the earlier round
    "train.compile",
    "train.checkpoint_seconds",
    "train.keep_checkpoints",
    "train.timeout_seconds",
    "train.metrics_host",
    "train.metrics_port",
    "export.precisions",
    "export.check_images",
    "evaluation.truth",
    "train.trackers",
)
