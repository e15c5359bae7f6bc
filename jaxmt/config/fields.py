"""What the schema is built from: a `Setting` describes one value, and a `Section` groups them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar, dataclass_transform

from jaxmt.config.parts import SLOTS

ANY_TEXT = r"(?s).*"


@dataclasses.dataclass(frozen=True)
class Setting:
    """A setting's default, its help text and the values that it may take.

    The default also gives the type. If jaxmt can choose the setting automatically, the default is
    the fixed value that it falls back on.
    """

    default: Any
    help: str = ""
    choices: tuple[str, ...] = ()
    pattern: str = ANY_TEXT  # a regular expression that a text value must match
    pattern_in_words: str = ""  # completes the message "KEY must be ..."
    least: float = -math.inf
    above: float = -math.inf
    most: float = math.inf
    below: float = math.inf
    pluggable: bool = False  # whether the value may also be "plugin:NAME"
    is_list: bool = False  # whether the value is text that lists items with colons between them

    def bounds(self) -> list[tuple[Callable[[float], bool], str]]:
        """Return each limit on a numeric setting as a test and a phrase, such as "at least 1"."""
        every = (
            (self.least, lambda x: x >= self.least, "at least"),
            (self.above, lambda x: x > self.above, "above"),
            (self.most, lambda x: x <= self.most, "at most"),
            (self.below, lambda x: x < self.below, "below"),
        )
        return [(test, f"{words} {limit}") for limit, test, words in every if math.isfinite(limit)]


def setting(default: Any, help: str, **limits: Any) -> Any:
    """Declare a setting as a dataclass field. `limits` are further fields of `Setting`."""
    return dataclasses.field(metadata={"setting": Setting(default, help, **limits)})


def probability(default: float, help: str) -> Any:
    """Declare a setting that is a number from 0 up to, but not including, 1."""
    return setting(default, help, least=0, below=1)


def one_of(choices: str, help: str) -> Any:
    """Declare a setting that takes one of the space-separated `choices`, by default the first."""
    names = tuple(choices.split())
    return setting(names[0], help, choices=names)


def part(slot: str, help: str) -> Any:
    """Declare a setting that selects a part. `slot` is its key, such as "model.cell", under which
    `SLOTS` lists the choices. The first is the default."""
    parts, contract = SLOTS[slot]
    return setting(next(iter(parts)), help, choices=tuple(parts), pluggable=bool(contract))


def list_of(item: str, in_words: str, help: str) -> Any:
    """Declare a setting that is a colon-separated list, empty by default.

    Each item must match the pattern `item`, and `in_words` completes the error "KEY must be ...".
    Commas cannot separate the items, because they already separate the values of a grid.
    """
    return setting(
        "", help, pattern=f"(({item})(:({item}))*)?", pattern_in_words=in_words, is_list=True
    )


class Section(Mapping[str, Any]):
    """A frozen group of settings.

    Read a setting as an attribute, so that mypy checks its name and type. Code that handles
    settings generically can also index a section by a dotted key, as in `config["model.cell"]`.
    """

    __dataclass_fields__: Any

    @classmethod
    @functools.cache
    def own_settings(cls) -> dict[str, Setting]:
        """Return the settings that lie directly in this section, by name."""
        fields = cls.__dataclass_fields__.values()
        return {field.name: field.metadata["setting"] for field in fields if field.metadata}

    @classmethod
    @functools.cache
    def subsections(cls) -> dict[str, type["Section"]]:
        """Return the classes of the sections that lie directly in this one, by name."""
        fields = cls.__dataclass_fields__.values()
        return {x.name: x.type for x in fields if isinstance(x.type, type) and not x.metadata}

    @classmethod
    def all_settings(cls, prefix: str = "") -> dict[str, Setting]:
        """Return the settings of this section and of all sections within it, by dotted key."""
        found = {prefix + name: setting for name, setting in cls.own_settings().items()}
        for name, inner in cls.subsections().items():
            found |= inner.all_settings(f"{prefix}{name}.")
        return found

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any], prefix: str = "") -> Self:
        """Build the section from checked values, which `flat` has under their dotted keys."""
        values = {name: flat[prefix + name] for name in cls.own_settings()}
        for name, inner in cls.subsections().items():
            values[name] = inner.from_flat(flat, f"{prefix}{name}.")
        # The remaining field is `options`, whose names the user's config file declares.
        for name in cls.__dataclass_fields__.keys() - values.keys():
            start = f"{prefix}{name}."
            keys = sorted(key for key in flat if key.startswith(start))
            values[name] = {k.removeprefix(start): flat[k] for k in keys}
        return cls(**values)

    @functools.cached_property
    def flat(self) -> Mapping[str, Any]:
        """Every value in the section, by its dotted key."""
        found = {}
        for name in self:
            value = getattr(self, name)
            if isinstance(value, Section | dict):
                inner = value.flat if isinstance(value, Section) else value
                found.update({f"{name}.{key}": x for key, x in inner.items()})
            else:
                found[name] = value
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return the values as nested dictionaries, in the form that config.json stores."""
        return {
            name: x.to_dict() if isinstance(x, Section) else dict(x) if isinstance(x, dict) else x
            for name, x in self.items()
        }

    def __getitem__(self, key: str) -> Any:
        """Return a setting or a section by its name or dotted key, such as "model.cell"."""
        name, _, rest = key.partition(".")
        if name not in self.__dataclass_fields__:
            raise KeyError(key)
        return getattr(self, name)[rest] if rest else getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        """Iterate over the sorted names directly in this section, and not over dotted keys."""
        return iter(sorted(self.__dataclass_fields__))

    def __len__(self) -> int:
        return len(self.__dataclass_fields__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_dict()})"


SectionType = TypeVar("SectionType", bound=Section)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def section(cls: type[SectionType]) -> type[SectionType]:
    """Make a subclass of `Section` a frozen dataclass."""
    return dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, kw_only=True)
