"""The manual's page of keys: `python -m newkind.trainer.config.reference > docs/config.md`"""

import json

from pydantic.fields import FieldInfo

from newkind.trainer.config.free_keys import FREE_KEYS
from newkind.trainer.config.loading import FIELDS
from newkind.trainer.config.objective import RECIPES

_OPENING = """\
# Configuration

<!-- Generated from the schema by `python -m newkind.trainer.config.reference`. -->

```sh
newkind train --config birds.json --set train.epochs=10
```

```json
{"data": {"shards": "shards/birds"}, "model": {"classes": 100}, "output": "runs/birds"}
```

Values come from the defaults, then the recipe, then the file, then each `--set KEY=VALUE`. An
unknown key or a value of the wrong type is an error. Relative paths start from the folder in which
the command runs. A run's `config.json` holds every value, with each `auto` that affects the result
resolved, and is a valid config itself. [The objective](objective.md) explains terms and recipes.

Keys marked † may change when a run is resumed. A change to any other is refused by name.
"""


def page() -> str:
    tables: dict[str, list[str]] = {}
    for key, field in FIELDS.items():
        if field.description:
            meaning = " ".join(field.description.split())
            mark = " †" if key in FREE_KEYS else ""
            row = f"| `{key}`{mark} | {_default(key, field)} | {meaning} |\n"
            tables.setdefault(key.rpartition(".")[0] or "top level", []).append(row)
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    return _OPENING + "".join(
        f"\n## {section.capitalize()}\n\n{header}{''.join(rows)}"
        for section, rows in tables.items()
    )


def _default(key: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if key == "objective.weights":
        return "by recipe"
    text = f"`{json.dumps(field.get_default(call_default_factory=True))}`"
    name = key.removeprefix("objective.")
    if name in RECIPES["full"]:
        text += f"; `{json.dumps(RECIPES['full'][name])}` in `full`"
    return text


if __name__ == "__main__":
    print(page(), end="")
