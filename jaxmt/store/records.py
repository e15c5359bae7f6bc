"""The base of the typed records that a run folder stores as JSON objects."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]  # a JSON object as it is read from a file or written to one


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """A frozen dataclass that converts to and from a JSON object without losing anything.

    A field that has its default value is left out of the JSON. Whatever a stored object has besides
    the other fields, such as a key that a later release added, is kept in `other_keys` and written
    back as it was.
    """

    json_names: ClassVar[Mapping[str, str]] = {}  # for fields whose key is no Python name

    other_keys: Json = dataclasses.field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the record, or raise `msgspec.ValidationError` if a value has the wrong type."""
        values, other_keys = {}, dict(content)
        for name, key, default in cls._fields():
            if key in content and content[key] != default:
                values[name] = other_keys.pop(key)
        return msgspec.convert(values | {"other_keys": other_keys}, cls)

    def to_json(self) -> Json:
        """Return the fields and `other_keys` as a JSON object. A field at its default is left out,
        unless `_always_written` names it."""
        always = self._always_written()
        content = {
            key: getattr(self, name)
            for name, key, default in self._fields()
            if name in always or getattr(self, name) != default
        }
        others = {key: value for key, value in self.other_keys.items() if key not in content}
        return msgspec.to_builtins(content) | others

    def _always_written(self) -> Collection[str]:
        """Return the fields that the JSON has even at their default values."""
        return ()

    @classmethod
    @functools.cache
    def _fields(cls) -> list[tuple[str, str, object]]:
        """Return each field's name, its key in JSON and its default value."""
        return [
            (
                field.name,
                cls.json_names.get(field.name, field.name),
                field.default_factory() if callable(field.default_factory) else field.default,
            )
            for field in dataclasses.fields(cls)
            if field.name != "other_keys"
        ]
