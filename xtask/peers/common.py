"""What the scripts share: cached virtualenvs, processes, an HTTP client and a stopwatch."""

import fcntl
import hashlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

NODES = 1000
LISTINGS = 5
ALLOCATIONS = 10


def die(message: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


def emit(**result: object) -> None:
    print(json.dumps(result))


def run(*argv: str | Path, timeout: int = 120, env: dict[str, str] | None = None) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, env=env)
    if done.returncode:
        die(f"{' '.join(map(str, argv))} failed:\n{(done.stdout + done.stderr)[-2000:]}")


def cached(name: str, requirements: tuple[str, ...], install: Callable[[Path], None]) -> Path:
    """The bin directory of a cached environment, which is made on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "rackshare-peers"
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{name}-{hashlib.sha256(' '.join(requirements).encode()).hexdigest()[:10]}"
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path / "ready").exists():
            print(f"installing {name} into {path} (first use only)", file=sys.stderr)
            install(path)
            (path / "ready").touch()
    return path / "bin"


def venv(name: str, *requirements: str) -> Path:
    def install(path: Path) -> None:
        run(sys.executable, "-m", "venv", "--clear", path)
        run(path / "bin/pip", "install", "--quiet", *requirements, timeout=900)

    return cached(name, requirements, install)


def conda(name: str, *requirements: str) -> Path:
    def install(path: Path) -> None:
        if not shutil.which("micromamba"):
            die(f"{name} comes from conda-forge: install micromamba")
        run("micromamba", "create", "--yes", "--prefix", path, "--channel", "conda-forge", *requirements, timeout=900)

    return cached(name, requirements, install)


def fresh_state(directory: str) -> Path:
    """It must be new or empty, so that nothing is overwritten."""
    state = Path(directory).resolve()
    state.mkdir(parents=True, exist_ok=True)
    if any(state.iterdir()):
        die(f"{state} is not empty: give a new directory")
    return state


def wait_for(what: str, probe: Callable[[], object], every: float = 0.05) -> None:
    deadline = time.monotonic() + 60
    while not probe():
        if time.monotonic() > deadline:
            die(f"no {what} after a minute")
        time.sleep(every)


def resident_mb(pid: int) -> float:
    """Of a process and all its descendants."""
    process = Path(f"/proc/{pid}")
    pages = int((process / "statm").read_text().split()[1])
    children = [int(child) for file in process.glob("task/*/children") for child in file.read_text().split()]
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(map(resident_mb, children))


def time_each(count: int, operation: Callable[[int], object]) -> list[float]:
    """In milliseconds."""
    times = []
    for number in range(count):
        began = time.perf_counter()
        operation(number)
        times.append((time.perf_counter() - began) * 1e3)
    return times


class Client:
    """One request at a time on one kept-alive connection. Every answer is parsed."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self.headers = {"Content-Type": "application/json", **headers}

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body).encode(), self.headers)
        response = self.connection.getresponse()
        data = response.read()
        if response.status >= 300:
            die(f"{method} {path}: {response.status} {data[:500]!r}")
        return json.loads(data) if data else None

    def poll(self, path: str, done: Callable[[Any], bool], every: float) -> None:
        wait_for(f"change in {path}", lambda: done(self.call("GET", path)), every)


# An exit runs the scripts' clean-up, which the default action would not.
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
