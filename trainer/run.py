"""The launcher's entry: `deepspeed trainer/run.py --config FILE [--set KEY=VALUE]...`"""

import argparse
import os
import sys
import time
from pathlib import Path

GRACE_SECONDS = 5


def main() -> None:
    # As a script, this folder leads the import path, and its modules would hide installed ones.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # The launcher has replaced the list of GPUs with 0, 1, ..., and cannot take UUIDs.
    if "NEWKIND_VISIBLE_DEVICES" in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["NEWKIND_VISIBLE_DEVICES"]
    from newkind.core.failure import explain, explained, status_of
    from newkind.core.progress import log_to_stdout
    from newkind.trainer.config.loading import load_config
    from newkind.trainer.runtime.signals import stop_with_the_launcher

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True, metavar="FILE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # the launcher adds it
    parser.add_argument("--error-file", type=Path, help=argparse.SUPPRESS)  # for `launch` to raise
    arguments = parser.parse_args()

    log_to_stdout()
    stop_with_the_launcher()
    with explained():
        try:
            config = load_config(arguments.config, arguments.set)
            from newkind.trainer.pipeline import train
            from newkind.trainer.runtime.engine import leaving_together

            with leaving_together():
                train(config)
        except Exception as error:
            message = explain(error)
            if message is None:
                raise
            # Most mistakes are met by every rank. The node's first says so, and the launcher
            # ends the others before they repeat it.
            if os.environ.get("LOCAL_RANK", "0") != "0":
                time.sleep(GRACE_SECONDS)
            if not arguments.error_file:
                raise
            arguments.error_file.write_text(message, "utf-8", "backslashreplace")
            sys.exit(status_of(error))


if __name__ == "__main__":
    main()
