"""Reading a config: defaults, then the recipe, then a JSON file, then `section.key=value`."""

import difflib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from newkind.core.errors import UserError
from newkind.runs.files import CONFIG
from newkind.runs.folder import RunFolder
from newkind.trainer.config.migration import RETIRED_KEYS, drop_retired_keys, migrate_run_config
from newkind.trainer.config.objective import RECIPES, with_recipe, without_recipe
from newkind.trainer.config.private import noted_locations
from newkind.trainer.config.schema import Config

MAX_FILE_BYTES = 1 << 20

log = logging.getLogger(__name__)


def updated(config: Config, values: Mapping[str, Any]) -> Config:
    """A copy with other values for some dotted keys."""
    return build_config(config.model_dump(mode="json"), values)


def load_config(file: Path, overrides: Iterable[str] = ()) -> Config:
    tree = _read(file)
    run = RunFolder(file.parent)
    if file.name == CONFIG and run.is_run and "output" in tree:
        migrate_run_config(tree, run.record().format_version)
        locations = _paths_after_move(tree, run.path) | noted_locations(tree, run.path)
        return build_config(tree, locations | parse_overrides(overrides))
    retired = drop_retired_keys(tree)
    if retired:
        log.warning("Remove %s from %s: this release has no such keys.", ", ".join(retired), file)
    return build_config(tree, parse_overrides(overrides))


def _paths_after_move(tree: dict[str, Any], run: Path) -> dict[str, Any]:
    """A run's own config means the folder that it is in, even if that was copied or moved."""
    paths = {"output": str(run)}
    shards = Path(str(tree["data"].get("shards")))
    saved_output = str(tree["output"])
    if shards.is_relative_to(saved_output):
        paths["data.shards"] = str(run / shards.relative_to(saved_output))
    return paths


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is JSON where it can be, unless its key takes only text."""
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"--set {override} has no value. Write it as --set train.epochs=10.")
        key = key.strip()
        try:
            values[key] = text if key in _TEXT_KEYS and text != "null" else json.loads(text)
        except ValueError:
            values[key] = text
    return values


def build_config(tree: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """Check nested values, with overrides by dotted key on top."""
    nested = json.loads(json.dumps(tree, default=str))
    if "objective.recipe" in (overrides or {}) and _can_take_recipe(nested.get("objective")):
        nested["objective"] = without_recipe(nested["objective"])
    for key, value in (overrides or {}).items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise UserError(f"Cannot set {key}: {section} is a value, not a section.")
        place[name] = value
    nested.setdefault("data", {})
    if _can_take_recipe(nested.setdefault("objective", {})):
        nested["objective"] = with_recipe(nested["objective"])
    try:
        return Config.model_validate_json(json.dumps(nested, default=str))
    except ValidationError as error:
        raise UserError(_describe(error)) from error


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise UserError(f"There is no config file at {file}. deploy/ has examples.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{file} is over 1 MB, which is too large for a config. Check the path.")
    try:  # given bytes, json finds UTF-8, UTF-16 and a BOM by itself
        tree = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not Unicode text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. Correct it there.") from error
    if not isinstance(tree, dict):
        raise UserError(f'{file} must hold an object, such as {{"output": "runs/first", ...}}.')
    return tree


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    repeated = [key for key in keys if keys.count(key) > 1]
    if repeated:
        raise ValueError(f"the key {repeated[0]!r} appears twice in one section")
    return dict(pairs)


def _can_take_recipe(objective: Any) -> bool:
    """If the section is malformed it cannot, and validation then says what is wrong."""
    if not isinstance(objective, dict) or not isinstance(objective.get("weights", {}), dict):
        return False
    recipe = objective.get("recipe", "full")
    if recipe not in list(RECIPES):  # a list, since the value may not be hashable
        raise UserError(f"objective.recipe is {recipe!r}. Choose from {', '.join(RECIPES)}.")
    return True


def _describe(error: ValidationError) -> str:
    """One line for each wrong key. A union reports each of its choices; they are joined."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        parts = [str(part) for part in problem["loc"]]
        key = ".".join(parts)
        if key in RETIRED_KEYS:
            problems[key] = f"{key} no longer exists. Remove it; CHANGELOG.md says what changed."
        elif problem["type"] == "extra_forbidden":
            problems[key] = f"{key} is not a config key.{suggestion(key, FIELDS)}"
        elif problem["type"] == "missing":
            problems[key] = f"{key} is missing. Add it to the config, or use --set {key}=..."
        elif problem["type"] == "value_error":
            problems[key] = f"{key}.{problem['msg'].removeprefix('Value error, ')}."
        else:
            key = ".".join(parts[:3] if parts[1:2] == ["weights"] else parts[:2])
            wanted = problem["msg"].removeprefix("Input should be ")
            if key in problems:  # another choice of the same union
                problems[key] = f"{problems[key].removesuffix('.')}, or {wanted}."
            else:
                problems[key] = f"{key} is {json.dumps(problem['input'])}, but should be {wanted}."
    return "\n".join(problems.values())


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, also where only the section is wrong."""
    choices = list(choices)
    same_name = [choice for choice in choices if choice.split(".")[-1] == word.split(".")[-1]]
    close = same_name or difflib.get_close_matches(word, choices, n=1)
    return f" Did you mean {close[0]}?" if close else " docs/config.md lists them."


def _fields() -> Iterator[tuple[str, FieldInfo]]:
    for name, section in Config.model_fields.items():
        yield name, section
        for key, field in getattr(section.annotation, "model_fields", {}).items():
            yield f"{name}.{field.alias or key}", field


FIELDS = dict(_fields())  # by dotted key
_TEXT_KEYS = {
    "output",
    "data.shards",
    "data.cache",
    "model.backbone",
    "train.from",
    "evaluation.truth",
}
