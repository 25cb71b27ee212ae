"""A run's configuration: defaults, then a JSON file, then `section.key=value` overrides."""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..serving.errors import UserError
from .objective.settings import RECIPES, Settings, with_recipe

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]

MAX_FILE_BYTES = 1 << 20


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, serialize_by_alias=True
    )


class Data(Section):
    shards: Text
    cached_views: Literal[0] | Annotated[int, Field(ge=2)] | Auto = "auto"
    cache: Text | None = None
    workers: Whole | Auto = "auto"
    framing: Literal["centre", "whole"] = "centre"
    flip: bool = True
    held_out_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1


class Model(Section):
    backbone: Text = "facebook/dinov2-small"
    image_size: Annotated[int, Field(ge=8, le=2048)] = 224
    classes: Count | Auto = "auto"
    trained_blocks: Count = 1
    hidden_size: Count | Auto = "auto"
    projection_size: Count = 256


class Train(Section):
    epochs: Count = 30
    seed: Whole = 0
    batch_size: Annotated[int, Field(ge=2)] = 128
    learning_rate: Amount = 0.1
    backbone_learning_rate: Amount = 0.03
    max_gradient_norm: Amount = 1.0
    final_rate_share: Share = 0.001
    warm_restarts: Whole = 0
    momentum: Share = 0.9
    weight_decay: Amount = 5e-5
    precision: Literal["fp32", "bf16"] | Auto = "auto"
    previous_run: Text | None = Field(default=None, alias="from")
    checkpoint_seconds: Amount = 120.0
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    timeout_seconds: Count = 600
    metrics_host: Text = "127.0.0.1"
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None


class Export(Section):
    precisions: tuple[Literal["fp16", "int8"], ...] = ("fp16", "int8")
    check_images: Count = 432


class Evaluation(Section):
    truth: Text | None = None


class Config(Section):
    data: Data
    output: Text
    model: Model = Model()
    objective: Settings
    train: Train = Train()
    export: Export = Export()
    evaluation: Evaluation = Evaluation()
    deepspeed: dict[str, Any] = {}

    def flat(self) -> dict[str, Any]:
        return dict(_leaves(self.model_dump(mode="json")))

    def updated(self, values: Mapping[str, Any]) -> "Config":
        """A copy with other values for some dotted keys."""
        return build_config(self.model_dump(mode="json"), values)


def load_config(file: Path, overrides: Iterable[str] = ()) -> Config:
    return build_config(_read(file), parse_overrides(overrides))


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
    for key, value in (overrides or {}).items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            if not isinstance(place := place.setdefault(section, {}), dict):
                raise UserError(f"Cannot set {key}: {section} is a value, not a section.")
        place[name] = value
    nested.setdefault("data", {})
    nested["objective"] = _with_recipe(nested.get("objective", {}))
    try:
        return Config.model_validate_json(json.dumps(nested, default=str))
    except ValidationError as error:
        raise UserError(_describe(error)) from error


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise UserError(f"There is no config file at {file}. deploy/ has examples.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{file} is over 1 MB, so it is no config. Give the JSON config file.")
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
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"the key {repeated[0]!r} stands twice in one section")
    return dict(pairs)


def _with_recipe(objective: Any) -> Any:
    if not isinstance(objective, dict) or not isinstance(objective.get("weights", {}), dict):
        return objective  # validation says what is wrong
    if (recipe := objective.get("recipe", Settings.recipe)) not in list(RECIPES):
        raise UserError(f"objective.recipe is {recipe!r}. Choose from {', '.join(RECIPES)}.")
    return with_recipe(objective)


def _describe(error: ValidationError) -> str:
    """One line for each wrong key. A union reports each of its choices; they are joined."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        parts = [str(part) for part in problem["loc"]]
        key = ".".join(parts)
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            problems[key] = f"{key} is not a config key.{suggestion(key, _KEYS)}"
        elif problem["type"] == "missing":
            problems[key] = f"{key} is missing. Add it to the config, or use --set {key}=..."
        elif problem["type"] == "value_error":
            problems[key] = f"{key}.{problem['msg'].removeprefix('Value error, ')}."
        else:
            key = ".".join(parts[:3] if parts[1:2] == ["weights"] else parts[:2])
            wanted = problem["msg"].removeprefix("Input should be ")
            opening = f"{key} is {json.dumps(problem['input'])}, but should be "
            problems[key] = (
                f"{problems[key][:-1]}, or {wanted}." if key in problems else f"{opening}{wanted}."
            )
    return "\n".join(problems.values())


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, also where only the section is wrong."""
    choices = list(choices)
    same_name = [choice for choice in choices if choice.split(".")[-1] == word.split(".")[-1]]
    close = same_name or difflib.get_close_matches(word, choices, n=1)
    return f" Did you mean {close[0]}?" if close else " docs/config.md lists them."


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _keys() -> Iterator[str]:
    for name, section in Config.model_fields.items():
        yield name
        for key, entry in getattr(section.annotation, "model_fields", {}).items():
            yield f"{name}.{entry.alias or key}"
    yield from (f"objective.{entry.name}" for entry in dataclasses.fields(Settings))


_KEYS = tuple(_keys())
_TEXT_KEYS = {
    "output",
    "data.shards",
    "data.cache",
    "model.backbone",
    "train.from",
    "evaluation.truth",
}
