"""Standalone OpenStack Ironic on loopback: one service, SQLite, no authentication."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import common

CONFIG = """\
[DEFAULT]
host = peer
my_ip = 127.0.0.1
auth_strategy = noauth
rpc_transport = none
state_path = {state}
tempdir = {state}/tmp
enabled_hardware_types = redfish,fake-hardware
enabled_bios_interfaces = redfish,no-bios,fake
enabled_boot_interfaces = redfish-virtual-media,redfish-https,ipxe,fake
enabled_deploy_interfaces = direct,ramdisk,fake
enabled_firmware_interfaces = redfish,no-firmware,fake
enabled_inspect_interfaces = redfish,no-inspect,fake
enabled_management_interfaces = redfish,fake
enabled_network_interfaces = noop
enabled_power_interfaces = redfish,fake
enabled_raid_interfaces = no-raid,fake
enabled_storage_interfaces = noop,fake
enabled_vendor_interfaces = no-vendor,redfish,fake
[api]
host_ip = 127.0.0.1
port = {port}
[json_rpc]
host_ip = 127.0.0.1
[database]
connection = sqlite:///{state}/ironic.sqlite
[conductor]
automated_clean = false
enable_mdns = false
[sensor_data]
send_sensor_data = false
[oslo_messaging_notifications]
driver = noop
[oslo_concurrency]
lock_path = {state}/tmp
[dhcp]
dhcp_provider = none
[service_catalog]
endpoint_override = http://127.0.0.1:{port}
[agent]
deploy_logs_local_path = {state}/deploy-logs
[deploy]
# Nothing serves this directory: booting an image is outside this script.
http_root = {state}/httpboot
http_url = http://127.0.0.1:{port}/httpboot
iso_master_path = {state}/iso-cache
[pxe]
tftp_root = {state}/tftpboot
tftp_master_path = {state}/tftp-cache
images_path = {state}/images
instance_master_path = {state}/image-cache
"""

# On import, before it reads its configuration, Ironic works out default values for `host`
# and `my_ip` from DNS and the route to an outside address. Answer both locally.
SITECUSTOMIZE = """\
import socket
from oslo_utils import netutils
socket.getfqdn = lambda name="": name or "localhost"
netutils.get_my_ipv4 = lambda: "127.0.0.1"
"""


def has_drivers(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/v1/drivers")
        return bool(json.load(connection.getresponse()).get("drivers"))
    except (OSError, ValueError):
        return False


def install() -> Path:
    return common.venv("ironic", "ironic==39.0.0", "python-ironicclient==6.3.0")


@contextlib.contextmanager
def running(state: Path) -> Iterator[tuple[str, int]]:
    """Gives its URL and its process id."""
    tools = install()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name in "tmp", "site", "httpboot", "tftpboot":
        (state / name).mkdir()
    (state / "ironic.conf").write_text(CONFIG.format(state=state, port=port))
    (state / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    env = {"PATH": os.environ["PATH"], "HOME": str(state), "PYTHONPATH": str(state / "site")}
    config = "--config-file", state / "ironic.conf"
    common.run(tools / "ironic-dbsync", *config, "create_schema", env=env)
    with open(state / "ironic.log", "wb") as log:
        server = subprocess.Popen(
            [tools / "ironic", *config],
            cwd=state,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        common.wait_for(f"answer from Ironic (see {log.name})", lambda: has_drivers(port))
        yield f"http://127.0.0.1:{port}", server.pid
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
