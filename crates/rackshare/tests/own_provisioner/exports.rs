//! `lease export`, read back by the shell, ssh and Ansible. The guests' tests give Ironic its file.

use crate::common::tools::{self, printed};
use crate::common::{Site, User};
use crate::{Bmc, text};
use rackshare_api::request::SwitchUpdate;
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Each would mean something else to YAML, Jinja or a shell.
fn properties() -> Value {
    json!({
        "arch": "ARM64", "cpus": 8, "memory_gb": 1.5, "answer": "no", "slot": "007", "empty": [],
        "note": "a: b # \"c\" \\ $(d) 'é😀\u{2028}", "sum": "{{ 1 + 1 }}", "deep": {"list": ["{% if 1 %}x{% endif %}", 2]},
    })
}

/// The lease `run` has Big_1.a+b, from an image, and the lease `own` has n2 without the boot service.
fn leased() -> (Site, User) {
    let site = Site::empty();
    site.ok("switch add sw1 sim://");
    site.add_image();
    let node = |n, name| {
        let nic = |k| json!({"mac": format!("52:54:00:00:0{n}:0{k}"), "switch": "sw1", "port": format!("p{n}{k}")});
        json!({"name": name, "bmc": "sim://", "nics": [nic(1), nic(2)], "properties": properties()})
    };
    site.write("nodes.json", json!({"nodes": [node(1, "Big_1.a+b"), node(2, "n2")]}).to_string());
    site.ok("node import nodes.json");
    let tenant = site.project("alpha");
    tenant.ok("network create pxe");
    tenant.ok("lease create run --node Big_1.a+b --for 1h --image base --wait");
    tenant.ok("lease create own --node n2 --for 1h --no-boot-service --network pxe --wait");
    (site, tenant)
}

fn mode(user: &User, file: &str) -> u32 {
    user.home.join(file).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn ironic_and_maas_are_given_credentials_that_work_in_private_files() {
    let (site, tenant) = leased();
    let bmc = Bmc::of(&tenant, "own");
    let node = tenant.json("lease export own --format ironic --verify-ca /etc/ca.pem")["nodes"][0].take();
    let system = text(&node["driver_info"]["redfish_system_id"]);
    assert_eq!(bmc.get(system)["Name"], node["name"]);
    let access = ["address", "username", "password", "verify_ca"]
        .map(|key| text(&node["driver_info"][format!("redfish_{key}")]));
    assert_eq!(access, [&bmc.url, &bmc.user, &bmc.password, "/etc/ca.pem"]);
    assert_eq!(
        node["properties"],
        json!({"capabilities": "boot_mode:uefi", "cpu_arch": "aarch64", "cpus": 8, "memory_mb": 1536})
    );
    let port = |mac, boots| json!({"address": mac, "pxe_enabled": boots});
    assert_eq!(node["ports"], json!([port("52:54:00:00:02:01", true), port("52:54:00:00:02:02", false)]));

    let is_enabled = || bmc.get(&format!("{system}/EthernetInterfaces/nic2"))["InterfaceEnabled"] == true;
    assert!(!is_enabled());
    let channels = SwitchUpdate { port_channels: Some("1-9".into()), ..SwitchUpdate::default() };
    tokio::runtime::Runtime::new().unwrap().block_on(site.client().update_switch("sw1", &channels)).unwrap();
    tenant.ok("node bond n2");
    assert!(is_enabled());

    tenant.write("enlist.sh", "readable by all");
    tenant.ok("lease export run --format maas -o enlist.sh");
    let stand_in = r#"maas() { printf '%s\n' "$@"; }; . ./enlist.sh"#;
    let arguments = printed(Command::new("sh").args(["-c", stand_in, "sh", "my profile"]).current_dir(&tenant.home));
    let Bmc { url, user, password, .. } = Bmc::of(&tenant, "run");
    let expected = format!(
        "my profile|machines|create|hostname=big-1-a-b|architecture=arm64/generic|power_type=redfish|\
         power_parameters_power_address={url}|power_parameters_power_user={user}|power_parameters_power_pass={password}|\
         power_parameters_node_id=Big_1.a+b|mac_addresses=52:54:00:00:01:01|mac_addresses=52:54:00:00:01:02|"
    );
    assert_eq!(arguments.replace('\n', "|"), expected);
    Bmc::of(&tenant, "run").system("Big_1.a+b");

    let redirected = std::fs::File::create(tenant.home.join("hosts.yaml")).unwrap();
    assert!(tenant.command("lease export own --format ansible").stdout(redirected).status().unwrap().success());
    assert_eq!([mode(&tenant, "enlist.sh"), mode(&tenant, "hosts.yaml")], [0o600; 2]);

    tenant.issue("--role viewer").refused("lease export own --format ironic", "role member");
    tenant.ok("lease create later --node n2 --start +2h --for 1h");
    tenant.refused("lease export later --format maas", "holds no node");
}

#[test]
fn ssh_reads_its_configuration() {
    let (_site, tenant) = leased();
    tenant.ok("lease export run --format ssh-config -o run.ssh");
    let settings = printed(Command::new("ssh").args(["-G", "-F", "run.ssh", "Big_1.a-b"]).current_dir(&tenant.home));
    let setting = |name: &str| settings.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let boot = tenant.json("node show Big_1.a+b")["status"]["boot"].take();
    assert_eq!(
        (setting("user"), setting("hostkeyalias")),
        (text(&boot["user"]), &*format!("rackshare-{}", text(&boot["id"])))
    );
    assert!(!settings.contains(tenant.token()));

    // It gets as far as the site, which has no tunnel to a simulated node.
    let mut proxy = Command::new("sh");
    proxy.args(["-c", setting("proxycommand")]).env_clear().env("RACKSHARE_TOKEN", tenant.token());
    let said = String::from_utf8(proxy.output().unwrap().stderr).unwrap();
    assert!(said.contains("simulated"), "{said}");
    tenant.refused("lease export own --format ssh-config", "run from a volume");
}

#[test]
#[ignore = "installs Ansible"]
fn ansible_reads_every_property_as_it_was_written() {
    let (_site, tenant) = leased();
    let programs = tools::find("ansible");
    let ansible = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(programs.join(program));
        command.env("HOME", &tenant.home).env("LC_ALL", "C.UTF-8").current_dir(&tenant.home);
        printed(command.args(["-i", "run.yaml", "-i", "own.yaml"]).args(arguments))
    };
    ["run", "own"]
        .iter()
        .for_each(|lease| _ = tenant.ok(&format!("lease export {lease} --format ansible -o {lease}.yaml")));
    let inventory: Value = serde_json::from_str(&ansible("ansible-inventory", &["--list"])).unwrap();
    assert_eq!(inventory["lease_run"]["hosts"], json!(["Big_1.a-b"]));
    let hosts = &inventory["_meta"]["hostvars"];
    assert!(hosts["Big_1.a-b"]["ansible_ssh_common_args"].to_string().contains("--stdio"));
    assert_eq!(hosts["n2"]["rackshare_bmc"]["password"], Bmc::of(&tenant, "own").password);

    // Templates are run only when a variable is used.
    let shown = ansible("ansible", &["n2", "-m", "debug", "-a", "var=rackshare_properties"]);
    let shown: Value = serde_json::from_str(shown.split_once("=>").unwrap().1).unwrap();
    assert_eq!(shown["rackshare_properties"], properties());
}
