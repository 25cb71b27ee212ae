"""The service's settings. Each is also a variable: `max_bytes` is NEWKIND_MAX_BYTES."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import MAX_PIXELS

PREFIX = "NEWKIND_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, allow_inf_nan=False)

    model: Path = Path("model")
    device: Literal["auto", "cuda", "cpu"] = "auto"
    precision: Literal["auto", "fp32", "fp16", "int8"] = "auto"
    workers: int | None = Field(default=None, gt=0)  # None: one a GPU, or one for the CPU
    token: SecretStr | None = None

    max_bytes: int = Field(default=64 << 20, gt=0)  # of a request's body
    max_pixels: int = Field(default=MAX_PIXELS, gt=0, le=MAX_PIXELS)
    max_images: int = Field(default=64, gt=0)  # in a request
    max_queue: int = Field(default=128, gt=0)  # images that a worker has taken and not answered
    max_batch: int | None = Field(default=None, gt=0)  # None: to suit the device
    timeout: float = Field(default=30, gt=0)  # seconds from a request's headers to its reply

    capture: str | None = None  # a folder, or an object store's URL
    capture_bytes: int = Field(default=1 << 30, gt=0)
    capture_share: float = Field(default=0.02, ge=0, le=1)  # of the familiar images
    shadow: Path | None = None
    shadow_share: float = Field(default=0.1, ge=0, le=1)

    @field_validator("model", "shadow")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.absolute()

    @field_validator("capture")
    @classmethod
    def _writable_kind(cls, location: str | None) -> str | None:
        if location and storage.is_http(location):
            raise ValueError("it must be a folder, or an object store's URL such as s3://bucket/x")
        return storage.resolve(location) if location else None

    @field_validator("token")
    @classmethod
    def _sendable(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()  # secrets made from files end in a newline
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("it must be printable ASCII and not empty; unset it to have no token")
        return SecretStr(text)

    @model_validator(mode="after")
    def _request_fits_queue(self) -> Self:
        if self.max_images > self.max_queue:
            raise ValueError(
                f"a request of {PREFIX}MAX_IMAGES={self.max_images} images would never fit into "
                f"{PREFIX}MAX_QUEUE={self.max_queue}; lower the first or raise the second"
            )
        return self

    @classmethod
    def read(cls, **given: Any) -> Self:
        """The values given, unless None; then the environment's; then the defaults."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            names = "".join(f" {name} ({PREFIX}{str(name).upper()})" for name in problem["loc"])
            reason = problem["msg"].removeprefix("Value error, ")
            raise UserError(f"Bad setting{names}: {reason}.") from None

    def environment(self) -> dict[str, str]:
        """The variables that give a worker these settings."""
        return {
            PREFIX + name.upper(): str(v.get_secret_value() if isinstance(v, SecretStr) else v)
            for name, v in self
            if v is not None
        }
