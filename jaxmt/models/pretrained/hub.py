"""A pretrained model's files, in a folder or on the Hugging Face Hub."""

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

CONFIG, WEIGHTS, SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
_CONVERT = (
    "import sys, transformers as t; [x.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2]) "
    "for x in (t.{}, t.AutoTokenizer)]"
)


class Missing(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Repository:
    name: str  # a folder's is an absolute path
    only_cached: bool = False

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def path(self, *names: str) -> Path:
        """Of the first of those files that it has."""
        failures = []
        for name in names:
            try:
                return self._path(name)
            except Missing as error:
                failures.append(error)
        raise failures[0]

    def has(self, name: str) -> bool:
        with contextlib.suppress(Missing):
            return bool(self._path(name))
        return False

    def _path(self, name: str) -> Path:
        if self.is_folder:
            if not Path(self.name).is_dir():
                raise Missing(f"model.pretrained: there is no folder {self.name}")
            if not (path := Path(self.name, name)).is_file():
                raise Missing(f"model.pretrained: {self.name} has no {name}")
            return path
        import huggingface_hub

        try:
            if not self.only_cached:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(self.name, name), str):
                return Path(cached)
            reason = "it is not in the cache"
        except Exception as error:  # the hub's client and its HTTP library have no common class
            reason = str(error).strip().partition("\n")[0].partition(". ")[0][:200]
        advice = (
            ". Check the name. If this machine is offline, run `hf download "
            f"{shlex.quote(self.name)} --local-dir FOLDER` on another, and give that folder"
        )
        raise Missing(
            f"model.pretrained: {self.name} is not a folder, and its {name} cannot be fetched from "
            f"the Hugging Face Hub ({reason}){advice if name == CONFIG else ''}"
        )

    @functools.cached_property
    def _config_path(self) -> Path:
        """Kept, since each look at the Hub is a request."""
        return self.path(CONFIG)

    def config(self, *needed: str) -> dict[str, Any]:
        return files.read_json(self._config_path, "model_type", *needed)

    def expect(self, family: str, options: Mapping[str, Any]) -> None:
        """Refuses an option of the format that would make it another model."""
        given = self.config()
        for key, expected in options.items():
            if given.get(key, expected) != expected:
                raise self.refusal(f"has {key} {given[key]!r}, and {family} has {expected!r}")

    def refusal(self, reason: str) -> InputError:
        return InputError(f"model.pretrained: {self.name} {reason}")

    @contextlib.contextmanager
    def blaming(self, reason: str = "has files that are not as its family's") -> Iterator[None]:
        """For an error in using what its files hold."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.refusal(f"{reason}: {str(error)[:200]}") from None

    def weight_files(self, loader: str) -> list[Path]:
        """`loader` is the class of transformers that would convert other kinds of weights."""
        try:
            path = self.path(WEIGHTS, SHARDS)
        except Missing as error:
            code, name = _CONVERT.format(loader), shlex.quote(self.name)
            raise Missing(
                f"{error}. jaxmt reads only safetensors. If the model has other weights, convert "
                f'them where torch and transformers are installed: python -c "{code}" {name} FOLDER'
            ) from None
        if path.name == WEIGHTS:
            return [path]
        shards = files.read_json(path, "weight_map")["weight_map"].values()
        return [self.path(Path(name).name) for name in sorted(set(shards))]

    def arrays(self, loader: str) -> dict[str, np.ndarray]:
        """As float32."""
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        arrays: dict[str, np.ndarray] = {}
        for path in self.weight_files(loader):
            try:
                arrays |= {k: x.astype(np.float32, copy=False) for k, x in load_file(path).items()}
            except (SafetensorError, OSError, TypeError, AttributeError) as error:
                raise InputError(f"cannot read {path}: {error}") from None
        return arrays
