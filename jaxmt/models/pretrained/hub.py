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
# A one-line program that saves a model again, which gives its weights as safetensors.
_CONVERSION_SCRIPT = (
    "import sys, transformers as t; [x.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2]) "
    "for x in (t.{}, t.AutoTokenizer)]"
)


class MissingFile(InputError):
    """A pretrained model lacks a file, or the file cannot be fetched."""


@dataclasses.dataclass(frozen=True)
class Repository:
    """The files of the model that model.pretrained names. The Hub's are fetched on demand."""

    name: str  # a name on the Hub, or the absolute path of a folder
    only_cached: bool = False  # whether to look only in the Hub's local cache

    @property
    def is_folder(self) -> bool:
        """Whether the model is a local folder, rather than a name on the Hub."""
        return Path(self.name).is_absolute()

    def path(self, *names: str) -> Path:
        """Return the local path of the first of these files that the model has."""
        failures = []
        for name in names:
            try:
                return self._path(name)
            except MissingFile as error:
                failures.append(error)
        raise failures[0]

    def has(self, name: str) -> bool:
        """Return True if the model has this file, which is then fetched if necessary."""
        with contextlib.suppress(MissingFile):
            return bool(self._path(name))
        return False

    def _path(self, name: str) -> Path:
        """Return the local path of one file, fetching it if necessary, or raise `MissingFile`."""
        if self.is_folder:
            if not Path(self.name).is_dir():
                raise MissingFile(f"model.pretrained: there is no folder {self.name}")
            if not (path := Path(self.name, name)).is_file():
                raise MissingFile(f"model.pretrained: {self.name} has no {name}")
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
        raise MissingFile(
            f"model.pretrained: {self.name} is not a folder, and its {name} cannot be fetched from "
            f"the Hugging Face Hub ({reason}){advice if name == CONFIG else ''}"
        )

    @functools.cached_property
    def _config_path(self) -> Path:
        """The path of config.json. It is remembered, since each look at the Hub is a request."""
        return self.path(CONFIG)

    def config(self, *needed: str) -> dict[str, Any]:
        """Return the content of config.json, and refuse one that lacks any `needed` key."""
        return files.read_json(self._config_path, "model_type", *needed)

    def expect(self, family: str, options: Mapping[str, Any]) -> None:
        """Refuse a config.json that sets one of these `options` to another value than the given
        one. An option that it omits passes.

        `family` says in the error whose value was expected, such as "GPT-2".
        """
        given = self.config()
        for key, expected in options.items():
            if given.get(key, expected) != expected:
                raise self.refusal(f"has {key} {given[key]!r}, and {family} has {expected!r}")

    def refusal(self, reason: str) -> InputError:
        """Return an error whose message is the model's name followed by `reason`."""
        return InputError(f"model.pretrained: {self.name} {reason}")

    @contextlib.contextmanager
    def refusing_bad_files(
        self, reason: str = "has files that are not in the usual form for its model_type"
    ) -> Iterator[None]:
        """Within this context, turn the errors that malformed files cause, such as a `KeyError`,
        into an `InputError` with the model's name and the `reason`."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.refusal(f"{reason}: {str(error)[:200]}") from None

    def weight_files(self, loader: str) -> list[Path]:
        """Return the local paths of the safetensors files: one, or each shard.

        If there are none, the error says how to convert other weights with `loader`, which is the
        name of a class in transformers.
        """
        try:
            path = self.path(WEIGHTS, SHARDS)
        except MissingFile as error:
            code, name = _CONVERSION_SCRIPT.format(loader), shlex.quote(self.name)
            raise MissingFile(
                f"{error}. jaxmt reads only safetensors. If the model has other weights, convert "
                f'them where torch and transformers are installed: python -c "{code}" {name} FOLDER'
            ) from None
        if path.name == WEIGHTS:
            return [path]
        shards = files.read_json(path, "weight_map")["weight_map"].values()
        return [self.path(Path(name).name) for name in sorted(set(shards))]

    def arrays(self, loader: str) -> dict[str, np.ndarray]:
        """Return the stored weights by name, as float32. `loader` is the transformers class that an
        error suggests for converting weights that are not safetensors."""
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        arrays: dict[str, np.ndarray] = {}
        for path in self.weight_files(loader):
            try:
                for name, array in load_file(path).items():
                    arrays[name] = array.astype(np.float32, copy=False)
            except (SafetensorError, OSError, TypeError, AttributeError) as error:
                raise InputError(f"cannot read {path}: {error}") from None
        return arrays
