"""Time Blazar's create_lease, keeping its state in DIR, and print the times as JSON.

The real manager, host plugin and database layer run in this process on SQLite. Keystone, Nova and placement are stubs
that cost nothing, the message bus is in memory, and no REST API is in front: all in Blazar's favour.
"""

import argparse
import logging
import os
import sys
import types
import uuid
from pathlib import Path
from typing import Any
from unittest import mock

import common
from workload import HOSTS, HOSTS_PER_REQUEST, HOUR, LEASES, TIMED_REQUESTS, Workload

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dir")
args = parser.parse_args()

tools = common.venv("blazar", "blazar==18.0.0")
if Path(sys.prefix) != tools.parent:
    os.execv(tools / "python", [str(tools / "python"), "-B", *sys.argv])

import sqlalchemy as sa
from blazar import context
from blazar.db import api as db_api
from blazar.db.sqlalchemy import models
from blazar.manager import service
from blazar.notification import notifier
from oslo_config import cfg


def seed(engine: sa.Engine, workload: Workload) -> None:
    """Insert in bulk the rows that create_computehost and create_lease would have left."""
    rows: dict[Any, list[dict[str, object]]] = {
        model: []
        for model in (
            models.ComputeHost,
            models.Lease,
            models.Reservation,
            models.ComputeHostReservation,
            models.ComputeHostAllocation,
            models.Event,
        )
    }

    def add(model: Any, **values: object) -> object:
        values.setdefault("id", str(uuid.uuid4()))
        rows[model].append(values)
        return values["id"]

    for h in range(HOSTS):
        add(
            models.ComputeHost,
            id=str(h),
            hypervisor_hostname=f"h{h}",
            service_name=f"h{h}",
            vcpus=64,
            memory_mb=262144,
            local_gb=1000,
            cpu_info="x86_64",
            hypervisor_type="ironic",
            hypervisor_version=1,
            availability_zone="",
            trust_id="trust",
        )
    for i, (host, start, end) in enumerate(workload.booked()):
        lease = add(
            models.Lease,
            name=f"seed{i}",
            user_id="user",
            project_id="project",
            start_date=start,
            end_date=end,
            trust_id="trust",
            status="PENDING",
        )
        detail = str(uuid.uuid4())
        reservation = add(
            models.Reservation, lease_id=lease, resource_id=detail, resource_type="physical:host", status="pending"
        )
        add(
            models.ComputeHostReservation,
            id=detail,
            reservation_id=reservation,
            aggregate_id=1,
            count_range="1-1",
            resource_properties="",
            hypervisor_properties="",
            before_end="default",
        )
        add(models.ComputeHostAllocation, compute_host_id=str(host), reservation_id=reservation)
        for kind, when in ("start_lease", start), ("before_end_lease", end - HOUR), ("end_lease", end):
            add(models.Event, lease_id=lease, event_type=kind, time=when, status="UNDONE")
    with engine.begin() as db:
        for model, values in rows.items():
            db.execute(model.__table__.insert(), values)
        # MySQL, Blazar's usual database, makes these by itself.
        for table in models.Lease.metadata.tables.values():
            for key in table.foreign_keys:
                sa.Index(f"fk_{table.name}_{key.parent.name}", key.parent).create(db)
        db.execute(sa.text("ANALYZE"))


def stub_outside_services() -> None:
    catalog = [
        {
            "type": "identity",
            "endpoints": [{"interface": interface, "url": "stub:"} for interface in ("public", "internal", "admin")],
        }
    ]
    pool = types.SimpleNamespace(create=lambda **_: types.SimpleNamespace(id=1))
    for target, stub in {
        "blazar.utils.trusts.create_ctx_from_trust": lambda _: context.BlazarContext(
            project_id="project", service_catalog=catalog
        ),
        "blazar.utils.openstack.nova.ReservationPool": lambda: pool,
        "blazar.utils.openstack.placement.BlazarPlacementClient": lambda: None,
    }.items():
        mock.patch(target, stub).start()


def create_lease(name: str) -> None:
    start, end = workload.request()
    hosts = {
        "resource_type": "physical:host",
        "min": HOSTS_PER_REQUEST,
        "max": HOSTS_PER_REQUEST,
        "hypervisor_properties": "",
        "resource_properties": "",
    }
    lease = manager.create_lease(
        {
            "name": name,
            "user_id": "user",
            "trust_id": "trust",
            "start_date": f"{start:%Y-%m-%d %H:%M}",
            "end_date": f"{end:%Y-%m-%d %H:%M}",
            "reservations": [hosts],
        }
    )
    assert lease["status"] == "PENDING"


state = common.fresh_state(args.dir)
database = f"sqlite:///{state}/blazar.sqlite"
(state / "blazar.conf").write_text(f"""\
[DEFAULT]
transport_url = fake:/
[database]
connection = {database}
[manager]
plugins = physical.host.plugin
[oslo_messaging_notifications]
driver = noop
""")
cfg.CONF(["--config-file", str(state / "blazar.conf")], project="blazar")
logging.basicConfig(filename=state / "blazar.log", force=True)
stub_outside_services()
db_api.setup_db()
engine = sa.create_engine(database)
workload = Workload()
seed(engine, workload)
notifier.init()
manager = service.ManagerService()  # never started: no RPC listener, no timers

create_lease("warm-up")
times = common.time_each(TIMED_REQUESTS, lambda number: create_lease(f"timed{number}"))
with engine.connect() as db:
    held = db.scalar(sa.text("SELECT count(*) FROM computehost_allocations"))
assert held == LEASES + (1 + TIMED_REQUESTS) * HOSTS_PER_REQUEST, held
common.emit(create=times)
