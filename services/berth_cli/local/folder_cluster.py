"""Plays the cluster's part in the demo, by editing the file of jobs that sync watches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

_Object = dict[str, Any]


class FolderCluster:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._objects = {_key(obj): obj for obj in yaml.safe_load_all(file.read_bytes())}
        self._evicted: list[_Object] = []

    def evict(self, pods: Sequence[str]) -> None:
        self._evicted += [self._objects.pop(f"Pod/{pod}") for pod in pods]
        self._save()

    def bind(self, placement: Mapping[str, str]) -> None:
        for pod, node in placement.items():
            self._objects[f"Pod/{pod}"]["spec"]["nodeName"] = node
        self._save()

    def recreate_evicted(self) -> None:
        for pod in self._evicted:
            del pod["spec"]["nodeName"]
            self._objects[_key(pod)] = pod
        self._evicted = []
        self._save()

    def _save(self) -> None:
        """Written outside the watched folder first, so that sync never sees half a file."""
        draft = self._file.parent.with_name("draft")
        draft.write_text(yaml.safe_dump_all(self._objects.values()))
        draft.replace(self._file)


def _key(obj: _Object) -> str:
    return f"{obj['kind']}/{obj['metadata']['namespace']}/{obj['metadata']['name']}"
