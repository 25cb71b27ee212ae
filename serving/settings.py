"""The service's settings. Each is also a variable: `max_bytes` is NEWKIND_MAX_BYTES."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from newkind.core import access, storage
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
    no_token: bool = False  # other machines may come in without one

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
    def _trimmed(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        try:
            return SecretStr(access.clean_token(token.get_secret_value()))
        except UserError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    @model_validator(mode="after")
    def _token_or_none(self) -> Self:
        if self.no_token and self.token is not None:
            raise ValueError(
                f"there is both a token (--token or {PREFIX}TOKEN) and --no-token "
                f"({PREFIX}NO_TOKEN); remove one of them"
            )
        return self

    @model_validator(mode="after")
    def _request_fits_queue(self) -> Self:
        if self.max_images > self.max_queue:
            raise ValueError(
                f"a request of {PREFIX}MAX_IMAGES={self.max_images} images would never fit into "
                f"{PREFIX}MAX_QUEUE={self.max_queue}; lower the first or raise the second"
            )
        return self

    @property
    def local_only(self) -> bool:
        """With neither a token nor its waiver, only this machine gets answers."""
        return self.token is None and not self.no_token

    @classmethod
    def read(cls, **flags: Any) -> Self:
        """Each setting comes from its flag unless that is None, then its variable or default."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            names = "".join(f" {name} ({PREFIX}{str(name).upper()})" for name in problem["loc"])
            reason = problem["msg"].removeprefix("Value error, ")
            raise UserError(f"Bad setting{names}: {reason}.") from None

    def environment(self) -> dict[str, str]:
        """The variables that give a worker these settings."""
        variables = {}
        for name, value in self:
            if isinstance(value, SecretStr):
                value = value.get_secret_value()
            if value is not None:
                variables[PREFIX + name.upper()] = str(value)
        return variables
