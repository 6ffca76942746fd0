"""The two kinds of struct from which the model is made."""

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """An immutable value. Nobody changes the dictionaries inside one, so they may be shared."""


class Record(Value, frozen=True, tag=True, tag_field="record"):
    """What berth keeps of a cluster object. It never holds environment values, commands or secrets."""

    @property
    def key(self) -> str:
        """Tells this record from the others of its type."""
        raise NotImplementedError


class Namespaced(Record, frozen=True):
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Named(Record, frozen=True):
    name: str

    @property
    def key(self) -> str:
        return self.name


def object_id(kind: str, namespace: str, name: str) -> str:
    """Identifies a job or an owner: objects of different kinds may share a name."""
    return f"{kind}/{namespace}/{name}"
