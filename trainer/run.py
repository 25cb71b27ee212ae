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
    from newkind.core.failure import explain, explained
    from newkind.core.progress import log_to_stdout
    from newkind.trainer.config.loading import load_config
    from newkind.trainer.runtime.signals import stop_with_the_launcher

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True, metavar="FILE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # the launcher adds it
    arguments = parser.parse_args()

    log_to_stdout()
    stop_with_the_launcher()
    with explained():
        try:
            config = load_config(arguments.config, arguments.set)
            from newkind.trainer.pipeline import train

            train(config)
        except Exception as error:
            # Most mistakes are met by every rank. The node's first says so, and the launcher
            # ends the others before they repeat it.
            if explain(error) and os.environ.get("LOCAL_RANK", "0") != "0":
                time.sleep(GRACE_SECONDS)
            raise


if __name__ == "__main__":
    main()
