"""Give an empty site, named by RACKSHARE_URL and RACKSHARE_TOKEN, one peer's work, and print the times as JSON."""

import argparse
import datetime
import os

import common
from workload import HOSTS, HOSTS_PER_REQUEST, TIMED_REQUESTS, Workload

RACK = 40
POLL_S = 0.001


def add_switches(nodes: int) -> None:
    for rack in range(-(-nodes // RACK)):
        client.call("POST", "/v1/switches", {"name": f"sw{rack}", "url": "sim://"})


def enrol(*numbers: int) -> None:
    def node(number: int) -> object:
        nic = {"switch": f"sw{number // RACK}", "port": f"p{number % RACK}"}
        return {"name": f"n{number}", "bmc": "sim://", "nics": [nic], "properties": {"resource_class": "bm"}}

    client.call("POST", "/v1/inventory/import", {"nodes": [node(number) for number in numbers]})


def wait_until_all_are_free() -> None:
    client.poll("/v1/nodes?limit=5000", lambda page: all(node["state"] == "free" for node in page["items"]), 0.1)


def list_all(_: int) -> None:
    page = client.call("GET", "/v1/nodes")
    seen = len(page["items"])
    while page.get("next"):
        page = client.call("GET", f"/v1/nodes?after={page['next']}")
        seen += len(page["items"])
    assert seen == common.NODES, seen


def allocate(number: int) -> None:
    group = {"count": 1, "filter": 'resource_class = "bm"'}
    lease = client.call("POST", "/v1/leases", {"name": f"run{number}", "duration_s": 3600, "nodes": [group]})
    client.poll(f"/v1/leases/{lease['id']}", lambda lease: lease["settled"], POLL_S)


def book(name: str, start: datetime.datetime, end: datetime.datetime, group: object) -> int:
    """How many nodes it got."""
    times = {"start": f"{start.isoformat()}Z", "end": f"{end.isoformat()}Z"}
    return len(client.call("POST", "/v1/leases", {"name": name, "nodes": [group], **times})["nodes"])


def like_blazar() -> None:
    def create_lease(name: str) -> None:
        start, end = workload.request()
        granted = book(name, start, end, {"count": HOSTS_PER_REQUEST})
        assert granted == HOSTS_PER_REQUEST, granted

    add_switches(HOSTS)
    enrol(*range(HOSTS))
    wait_until_all_are_free()
    workload = Workload()
    for number, (host, start, end) in enumerate(workload.booked()):
        book(f"seed{number}", start, end, {"names": [f"n{host}"]})
    create_lease("warm-up")
    common.emit(create=common.time_each(TIMED_REQUESTS, lambda number: create_lease(f"timed{number}")))


def like_ironic() -> None:
    add_switches(common.NODES)
    times = {"enrol": common.time_each(common.NODES, enrol)}
    wait_until_all_are_free()
    # There is one listing, and it is in detail.
    times["list"] = times["detail"] = common.time_each(common.LISTINGS, list_all)
    times["allocate"] = common.time_each(common.ALLOCATIONS, allocate)
    common.emit(**times, memory=[common.resident_mb(args.pid)])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peer", choices=["blazar", "ironic"])
parser.add_argument("pid", type=int, help="the site's process")
args = parser.parse_args()
client = common.Client(os.environ["RACKSHARE_URL"], {"Authorization": f"Bearer {os.environ['RACKSHARE_TOKEN']}"})
{"blazar": like_blazar, "ironic": like_ironic}[args.peer]()
