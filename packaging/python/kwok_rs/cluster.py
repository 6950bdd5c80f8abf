"""A private cluster, driven through kwokctl."""

from __future__ import annotations

import importlib.metadata
import json
import os
import secrets
import subprocess
import tempfile
from datetime import datetime, timedelta
from pathlib import Path


class KwokError(Exception):
    """A command failed. The message is what it printed."""


class Cluster:
    """A cluster made with these flags of `kwokctl create cluster`.

    It goes at `delete()`, at the end of a `with` block, or when this process ends, however it ends.
    """

    def __init__(self, *flags: str | os.PathLike[str]) -> None:
        self.name: str = f"test-{secrets.token_hex(4)}"
        self._program = _kwokctl()
        self._directory = tempfile.TemporaryDirectory(prefix="kwok-")
        self.kubeconfig: str = os.path.join(self._directory.name, "kubeconfig")
        self.kwokctl("create", "cluster", *flags, f"--ephemeral={os.getpid()}", "--kubeconfig=")
        Path(self.kubeconfig).write_text(self.kwokctl("get", "kubeconfig"), encoding="utf-8")

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def kwokctl(self, *args: str | os.PathLike[str], input: str = "") -> str:
        """Runs kwokctl on this cluster, and returns its stdout."""
        ended = subprocess.run(self._command(*args), input=input, capture_output=True, encoding="utf-8", errors="replace")
        if ended.returncode != 0:
            raise KwokError(ended.stderr.strip() or f"kwokctl ended with {ended.returncode}")
        return ended.stdout

    def kubectl(self, *args: str | os.PathLike[str], input: str = "") -> str:
        """Runs kubectl on this cluster, and returns its stdout."""
        return self.kwokctl("kubectl", *args, input=input)

    def mark(self) -> None:
        """Makes the present state the one that `reset` returns to."""
        self.kwokctl("reset", "--mark")

    def reset(self) -> None:
        """Returns to the mark, by default the state after creation. The clock does not go back."""
        self.kwokctl("reset")

    def now(self) -> datetime:
        """The time in the cluster, on either kind of clock."""
        text = json.loads(self.kwokctl("time", "-o", "json"))["now"]
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z")

    def advance(
        self, by: str | timedelta, *, step: str | timedelta = "1s", until: str | None = None, namespace: str = "default"
    ) -> None:
        """Skips ahead on the virtual clock, as `kwokctl time advance` does."""
        goal = [] if until is None else [f"--until={until}", f"--namespace={namespace}"]
        self.kwokctl("time", "advance", _duration(by), f"--step={_duration(step)}", *goal)

    def spawn(self, *command: str | os.PathLike[str]) -> subprocess.Popen[bytes]:
        """Starts a program as a member of the virtual clock, with KUBECONFIG set. The caller ends it."""
        environment = {**os.environ, "KUBECONFIG": self.kubeconfig}
        return subprocess.Popen(self._command("time", "exec", "--", *command), env=environment)

    def delete(self) -> None:
        self.kwokctl("delete", "cluster", "--kubeconfig=")
        self._directory.cleanup()

    def _command(self, *args: str | os.PathLike[str]) -> list[str]:
        return [self._program, "--name", self.name, *map(os.fspath, args)]


def _kwokctl() -> str:
    """The wheel's own, since its directory need not be on PATH, and upstream KWOK's has the same name."""
    files = importlib.metadata.files("kwok-rs") or []
    own = next((file for file in files if file.name == "kwokctl"), None)
    if own is None:
        raise KwokError("the package kwok-rs has lost its kwokctl; install it again")
    return os.path.abspath(own.locate())


def _duration(length: str | timedelta) -> str:
    return length if isinstance(length, str) else f"{length // timedelta(microseconds=1)}us"
