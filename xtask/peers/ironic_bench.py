"""Start Ironic in DIR, time its API with fake-hardware nodes, and print the times as JSON."""

import argparse
import contextlib
import sqlite3
from typing import Any

import common
import ironic_server

# Asking more often would take the processor from the allocation itself.
POLL_S = 0.02


def enrol(number: int) -> None:
    client.call("POST", "/v1/nodes", {"name": f"n{number}", "driver": "fake-hardware", "resource_class": "bm"})


def list_all(path: str) -> None:
    seen = 0
    while path:
        page = client.call("GET", path)
        seen += len(page["nodes"])
        path = page.get("next", "").removeprefix(url)
    assert seen == common.NODES, seen


def is_active(allocation: Any) -> bool:
    if allocation["last_error"]:
        common.die(allocation["last_error"])
    return bool(allocation["state"] == "active")


def allocate(_: int) -> None:
    allocation = client.call("POST", "/v1/allocations", {"resource_class": "bm"})
    client.poll(f"/v1/allocations/{allocation['uuid']}", is_active, POLL_S)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dir")
state = common.fresh_state(parser.parse_args().dir)
with ironic_server.running(state) as (url, pid):
    client = common.Client(url, {"X-OpenStack-Ironic-API-Version": "latest"})
    times = {
        "enrol": common.time_each(common.NODES, enrol),
        "list": common.time_each(common.LISTINGS, lambda _: list_all("/v1/nodes")),
        "detail": common.time_each(common.LISTINGS, lambda _: list_all("/v1/nodes/detail")),
    }
    # An untimed short cut for "manage" and "provide" on every node.
    with contextlib.closing(sqlite3.connect(state / "ironic.sqlite", timeout=30)) as db, db:
        db.execute("UPDATE nodes SET provision_state = 'available', power_state = 'power off'")
    times["allocate"] = common.time_each(common.ALLOCATIONS, allocate)
    common.emit(**times, memory=[common.resident_mb(pid)])
