"""The names of a run folder's files, relative to the folder."""

# Written by training.
RECORD = "run.json"  # marks the folder as a run
CONFIG = "config.json"
CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"
TRACKER_IDS = (".mlflow-run", ".wandb-run")
RESULTS = "results"
SUMMARY = f"{RESULTS}/summary.json"  # written last, so it marks the results as complete
INHERITED = f"{RESULTS}/inherited.sqlite"  # earlier rounds' decisions, which DECISIONS starts from
CANDIDATES = "candidates.csv"
SKIPPED = "skipped.csv"

# Written by `newkind words`.
WORDS = f"{RESULTS}/words"

# Written by review.
DECISIONS = "review.sqlite"

# Written by training, and again by each publishing.
MODEL = "model"
CARD = f"{MODEL}/model.json"
ASSIGNMENTS = "assignments.csv"
ASSIGNMENTS_CHECKSUM = f"{RESULTS}/assignments.sha256"
REVIEWED = f"{RESULTS}/reviewed.npz"
REPORT = "report.html"

JOB_LOCK = ".lock"
JOB_TOKEN = ".job"
DECISIONS_LOCK = ".review.lock"
WORDS_LOCK = ".words.lock"
PUBLISHING_LOCK = ".publish.lock"

# What a run replaces or deletes at the top of its folder.
OWNED = (
    *(CONFIG, CHECKPOINTS, METRICS, TENSORBOARD, RESULTS, CANDIDATES, SKIPPED),
    *(DECISIONS, MODEL, ASSIGNMENTS, REPORT, *TRACKER_IDS),
)
