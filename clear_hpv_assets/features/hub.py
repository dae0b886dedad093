"""Weights on Hugging Face. The local cache comes first, so a model never changes by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from clear_hpv_assets.errors import UserError

_LOCAL_REMEDY = "or set `encoder: {name: ..., weights: FILE}` to a copy of its weights"


@dataclass(frozen=True)
class Repository:
    hub_id: str
    files: tuple[str, ...] = ("model.safetensors", "pytorch_model.bin")
    """The names that its weights may have, best first."""

    def weights_file(self) -> str:
        """The name of weights that this machine has or may download. Downloads nothing."""
        for file in self.files:
            if isinstance(huggingface_hub.try_to_load_from_cache(self.hub_id, file), str):
                return file
        with self._asking():
            offered = next(filter(self._has, self.files), None)
        if offered is None:
            raise UserError(f"{self._missing()}, {_LOCAL_REMEDY}.")
        return offered

    def fetch(self, file: str, revision: str | None = None) -> Path:
        """The file in the cache, whose folder there is named after its commit."""
        cached = huggingface_hub.try_to_load_from_cache(self.hub_id, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        with self._asking():
            return Path(huggingface_hub.hf_hub_download(self.hub_id, file, revision=revision))

    def _has(self, file: str) -> bool:
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(self.hub_id, file))
        except errors.HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Ask without telemetry, and turn each way of failing into its remedy."""
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            yield
        except Exception as error:  # The client of the storage servers has no one error.
            raise UserError(f"{self._trouble(error)}, {_LOCAL_REMEDY}.") from error

    def _trouble(self, error: Exception) -> str:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        # The hub passes a download on to a storage server, whose refusal no login would mend.
        if isinstance(error, errors.HfHubHTTPError) and not str(error.response.url).startswith(
            constants.ENDPOINT + "/"
        ):
            status = None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return (
                f"Hugging Face refuses the encoder {self.hub_id} (HTTP {status}). Ask for access "
                f"at https://huggingface.co/{self.hub_id} and then log in with `hf auth login`, or "
                "set `encoder` to an open one from `clear-hpv encoders`"
            )
        if status == HTTPStatus.NOT_FOUND:
            return self._missing()
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return (
            f"The encoder {self.hub_id} is not on this machine, and cannot be downloaded "
            f"({reason}). Try again on a network that reaches Hugging Face and its storage "
            "servers"
        )

    def _missing(self) -> str:
        return f"Hugging Face lacks these weights of {self.hub_id}. Choose another encoder"
