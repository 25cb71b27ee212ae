"""One job at a time in a run folder, which all of its ranks must see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from newkind.runs.folder import RunFolder
from newkind.trainer.runtime.distributed import World


@contextmanager
def claimed(output: Path, world: World) -> Iterator[RunFolder]:
    folder = RunFolder(output)
    world.on_main(folder.lock)
    try:
        if world.size > 1:
            token = world.on_main(folder.leave_token)
            world.on_each(lambda: folder.require_token(token, world.rank))
        yield folder
    finally:
        if world.is_main:
            folder.unlock()
