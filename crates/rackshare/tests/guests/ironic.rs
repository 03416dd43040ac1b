//! A tenant's own Ironic and DHCP server, on a lease without the boot service.

use crate::Rack;
use crate::common::disks::Provisioner;
use crate::common::session::Session;
use crate::common::tools::{self, printed};
use crate::common::{User, eventually};
use crate::rig::PATIENCE_S;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) const NAME: &str = "a_tenants_ironic_and_dhcp_server_boot_a_node";
const MARK: &str = "booted-by-its-tenant";
/// Of the root file system in the lab's image.
const ROOT_OFFSET: u64 = 69632 * 512;

struct Ironic {
    server: Session,
    programs: PathBuf,
    home: PathBuf,
}

impl Ironic {
    fn start(tenant: &User) -> Self {
        let mut server = Session::start(tools::script().arg("--run-ironic").arg(tenant.home.join("ironic")));
        server.await_text("http://");
        Self { server, programs: tools::find("ironic"), home: tenant.home.clone() }
    }

    #[track_caller]
    fn baremetal(&self, line: &str) -> String {
        let mut client = Command::new(self.programs.join("baremetal"));
        client.env_clear().env("HOME", &self.home).env("OS_AUTH_TYPE", "none").env("OS_ENDPOINT", self.server.screen());
        printed(client.current_dir(&self.home).args(line.split(' ')))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.baremetal(&format!("{line} -f json"))).unwrap()
    }

    /// The node, once Ironic has finished with it.
    fn settled(&self) -> Value {
        eventually("Ironic is done", PATIENCE_S, || {
            let is_idle = |node: &Value| node["target_power_state"].is_null() && node["reservation"].is_null();
            Some(self.json("node show node1")).filter(is_idle)
        })
    }
}

/// It serves a Linux kernel on a port of the lab's switch that is in the tenant's VLAN.
fn start_dhcp_server(rack: &Rack, vlan: &Value, folder: &Path) -> Session {
    std::fs::create_dir(folder).unwrap();
    let (switch, image) = (rack.lab.switch(), rackshare_lab::debian_image().unwrap());
    let prepare = format!(
        r#"ovs-vsctl --db=unix:"$1" add-port "$2" tenant tag={vlan} -- set interface tenant type=internal
        ethtool --offload tenant tx off; ip address add 192.0.2.1/24 dev tenant; ip link set tenant up
        debugfs -R 'rdump /boot .' "$3?offset={ROOT_OFFSET}"; mv boot/vmlinuz-* linux"#
    );
    let mut shell = Command::new("sh");
    printed(shell.args(["-ec", &prepare, "sh"]).arg(&switch.socket).arg(&switch.bridge).arg(image).current_dir(folder));
    std::fs::write(folder.join("boot.ipxe"), format!("#!ipxe\nkernel linux console=ttyS0 {MARK}\nboot\n")).unwrap();
    let settings = "--no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --bind-interfaces --interface=tenant \
        --except-interface=lo --no-ping --dhcp-range=192.0.2.10,192.0.2.20 --dhcp-boot=boot.ipxe --enable-tftp --tftp-root";
    let mut server = Session::start(Command::new("dnsmasq").args(settings.split(' ')).arg(folder));
    server.await_text("TFTP root");
    server
}

pub(crate) fn run() {
    let rack = Rack::start();
    let (site, mac) = (&rack.site, &rack.lab.machines()[0].mac);
    let _provisioner = Provisioner::connect(site, "store", &rack.leg);
    rack.enrol();
    let tenant = site.project("a");
    let vlan = tenant.json("network create pxe")["vlan"].take();
    tenant.ok("lease create own --nodes 1 --for 1h --no-boot-service --network pxe --wait");
    assert_eq!(site.port("lab", "node1")["native"], vlan);
    let mut dhcp = start_dhcp_server(&rack, &vlan, &tenant.home.join("tftp"));
    // With this, the machine would not boot from the network unless Ironic's choice reaches its BMC.
    tenant.ok("node boot-device node1 disk");

    let ironic = Ironic::start(&tenant);
    tenant.ok("lease export own --format ironic -o nodes.json");
    ironic.baremetal("create nodes.json");
    assert_eq!(ironic.json("port list")[0]["address"], **mac);
    ironic.baremetal(&format!("node manage node1 --wait {PATIENCE_S}"));
    let node = ironic.settled();
    assert_eq!((&node["power_state"], &node["boot_mode"]), (&"power off".into(), &"bios".into()), "{node}");
    ironic.baremetal("node boot device set node1 pxe");
    assert_eq!(
        ironic.json("node boot device show node1"),
        serde_json::json!({"boot_device": "pxe", "persistent": false})
    );
    ironic.baremetal("node power on node1");
    assert_eq!(ironic.settled()["power_state"], "power on");

    dhcp.await_text("DHCPACK(tenant) 192.0.2.");
    eventually("the tenant's kernel runs", PATIENCE_S, || {
        std::thread::sleep(Duration::from_millis(200));
        let console = tenant.ok("node console node1 --log");
        console.lines().any(|line| line.contains("Kernel command line:") && line.contains(MARK)).then_some(())
    });
    assert!(dhcp.screen().contains(mac.as_str()));
    assert_eq!(tenant.json("network show boot")["vlan"], Value::Null, "the site has no leg for it");
    assert!(tenant.ok("audit").contains("redfish:own"));
    ironic.baremetal("node power off node1");
    assert_eq!(ironic.settled()["power_state"], "power off");

    tenant.ok("lease end own --wait");
    ironic.baremetal("node power on node1");
    let node = ironic.settled();
    assert!(node["last_error"].as_str().is_some_and(|error| error.contains("its lease has ended")), "{node}");
    assert_eq!(site.json("node show node1")["status"]["power"], "off");
    site.assert_sound();
}
