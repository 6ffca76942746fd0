"""Plays the cluster's part in the demo, by editing the file of jobs that sync watches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

_Object = dict[str, Any]


class FolderCluster:
    """It starts with only what runs. The other pods come when they are submitted."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._objects = {_key(obj): obj for obj in yaml.safe_load_all(file.read_bytes())}
        waiting = [
            key
            for key, obj in self._objects.items()
            if obj["kind"] == "Pod" and "nodeName" not in obj["spec"]
        ]
        self._absent = [self._objects.pop(key) for key in waiting]
        self._save()

    def evict(self, pods: Sequence[str]) -> None:
        self._absent += [self._objects.pop(f"Pod/{pod}") for pod in pods]
        self._save()

    def bind(self, placement: Mapping[str, str]) -> None:
        for pod, node in placement.items():
            self._objects[f"Pod/{pod}"]["spec"]["nodeName"] = node
        self._save()

    def submit(self) -> None:
        """Creates, unbound, the pods that were kept back or evicted."""
        for pod in self._absent:
            pod["spec"].pop("nodeName", None)
            self._objects[_key(pod)] = pod
        self._absent = []
        self._save()

    def _save(self) -> None:
        """Written outside the watched folder first, so that sync never sees half a file."""
        draft = self._file.parent.with_name("draft")
        draft.write_text(yaml.safe_dump_all(self._objects.values()))
        draft.replace(self._file)


def _key(obj: _Object) -> str:
    return f"{obj['kind']}/{obj['metadata']['namespace']}/{obj['metadata']['name']}"
