"""What runs a job: the engine, the ranks, signals, checkpoints and metrics."""
