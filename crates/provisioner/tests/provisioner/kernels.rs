//! Volumes whose own kernel is read, and started by firmware or by an agent.

use crate::agent::{Agent, hello};
use crate::initiator::disk_arguments;
use crate::legs::{PORTAL, progress};
use crate::network::{Guest, add_bridge, attempt, in_namespaces, start_switch};
use crate::site::{Site, export, host, serve};
use crate::stage::archive;
use rackshare_api::content::UploadOptions;
use rackshare_api::provisioning::*;
use rackshare_facts::{Architecture, Firmware, System};
use rackshare_provisioner::Config;
use rackshare_stage::{Answer, Order};
use std::fs;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use uuid::Uuid;

pub(crate) const PROGRAM: &[u8] = b"#!/bin/sh\n";

/// As much of a bzImage as says what it is.
fn kernel(version: &str) -> Vec<u8> {
    let mut kernel = vec![0; 8192];
    for (at, field) in [(0x202, &b"HdrS"[..]), (0x20e, &[0, 2]), (0x236, &[1]), (0x400, version.as_bytes())] {
        kernel[at..][..field.len()].copy_from_slice(field);
    }
    kernel
}

/// One ext4 file system with that kernel.
pub(crate) fn linux(version: &str) -> Vec<u8> {
    let work = tempfile::tempdir().unwrap();
    let (root, image) = (work.path().join("root"), work.path().join("image"));
    let built_in =
        b"kernel/drivers/scsi/iscsi_tcp.ko\nkernel/drivers/scsi/sd_mod.ko\nkernel/drivers/net/virtio_net.ko\n\
          kernel/drivers/net/wireguard/wireguard.ko\n";
    for (path, content) in [
        ("etc/os-release".into(), &b"NAME=Test\n"[..]),
        (format!("boot/vmlinuz-{version}"), &kernel(version)),
        (format!("boot/initrd.img-{version}"), archive("/own").as_bytes()),
        ("bin/program".into(), PROGRAM),
        (format!("lib/modules/{version}/modules.builtin"), built_in),
    ] {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    let mut mke2fs = std::process::Command::new("/usr/sbin/mke2fs");
    assert!(
        mke2fs
            .args(["-q", "-t", "ext4", "-d"])
            .args([root, image.clone()])
            .arg("4M")
            .output()
            .unwrap()
            .status
            .success()
    );
    fs::read(image).unwrap()
}

pub(crate) fn by_kernel(modalias: &str) -> Host {
    Host { launch: Launch::Kernel { modaliases: vec![modalias.into()], firmware: Firmware::Bios }, ..host(1, 100) }
}

async fn start(host: &Host) -> (Site, Export, Guest) {
    let (mut site, _) = Site::start(start_switch().await).await;
    add_bridge().await;
    let export = export(site.volume_of(&linux("6.1.0")).await, Holder::Node(host.clone()));
    site.open(&export).await;
    (site, export, Guest::plug("g1", 100, host).await)
}

async fn power_on(site: &mut Site, export: &mut Export, host: Host) {
    export.holder = Holder::Node(host);
    site.open(export).await;
}

async fn kexec_failure(site: &mut Site, during: u32) -> String {
    let reason = |report: &Report| match report {
        Report::KexecFailed { attempt, reason, .. } if *attempt == during => Some(reason.clone()),
        _ => None,
    };
    site.find("a failed kexec", reason).await
}

/// The kernel, the initramfs and the command line.
async fn take_boot(agent: &mut Agent) -> (Vec<u8>, String, String) {
    let Order::Boot { kernel_bytes, initrd_bytes, command_line } = agent.hear().await else { panic!("no boot") };
    (agent.bytes(kernel_bytes).await, String::from_utf8_lossy(&agent.bytes(initrd_bytes).await).into(), command_line)
}

#[test]
fn an_agent_is_given_the_kernel_once_and_firmware_then_gets_its_upgrade() {
    in_namespaces(async {
        let (mut site, export, guest) = start(&by_kernel("virtio:d1")).await;
        let neighbour = Guest::plug("g2", 100, &host(2, 100)).await;
        assert!(Agent::connect(&neighbour, "n").await.is_hung_up_on().await);

        let mut agent = Agent::connect(&guest, "a").await;
        let (given, initrd, command_line) = take_boot(&mut agent).await;
        assert!(given == kernel("6.1.0") && command_line.contains("rdinit=/rackshare/agent"), "{command_line}");
        assert!(
            initrd.replace('\0', "").starts_with(&(archive("/own") + &archive("/kit")).replace('\0', ""))
                && initrd.contains(&export.chap_secret)
        );
        agent.say(&Answer::Done).await;
        site.expect(progress(&export, 1, Milestone::Script)).await;
        drop(agent);
        assert!(Agent::connect(&guest, "b").await.is_left_waiting().await);

        fs::write("/run/upgraded", linux("6.2.0")).unwrap();
        let mut upgrade = guest.command("qemu-img convert -n --target-image-opts /run/upgraded");
        let [object, secret, _, volume] = disk_arguments(PORTAL, &export, VOLUME_LUN);
        attempt(upgrade.args([object, secret, volume])).await.unwrap();
        site.expect(progress(&export, 1, Milestone::Disk)).await;
        assert!(guest.command_line().await.unwrap().contains("rdinit=/rackshare/agent"));
        assert!(guest.fetch("kernel").await == kernel("6.2.0"));
        assert!(!site.unclaimed.iter().any(|report| matches!(report, Report::KexecFailed { .. })));
    });
}

#[test]
fn a_kexec_that_fails_is_reported_and_not_tried_again() {
    in_namespaces(async {
        let host = by_kernel("virtio:d1");
        let (mut site, mut export, guest) = start(&host).await;
        let mut agent = Agent::connect(&guest, "a").await;
        take_boot(&mut agent).await;
        agent.say(&Answer::Failed { reason: "it is not signed".into() }).await;
        assert_eq!(kexec_failure(&mut site, 1).await, "it is not signed");
        site.reconnect(vec![serve(&export)]).await;
        site.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;
        assert_eq!(kexec_failure(&mut site, 1).await, "it is not signed");

        // The same agent is still there when the power cycle is ordered.
        power_on(&mut site, &mut export, Host { attempt: 2, ..host.clone() }).await;
        assert!(Agent::connect(&guest, "a").await.is_left_waiting().await);
        Agent::connect(&guest, "b").await.hear::<Order>().await;
        assert!(kexec_failure(&mut site, 2).await.contains("broke"));

        power_on(&mut site, &mut export, Host { attempt: 3, ..host }).await;
        let mut agent = Agent::connect(&guest, "c").await;
        take_boot(&mut agent).await;
        agent.say(&Answer::Done).await;
        drop(agent);
        let _back = Agent::connect(&guest, "c").await;
        assert!(kexec_failure(&mut site, 3).await.contains("still in the boot stage"));
    });
}

#[test]
fn a_kernel_that_cannot_run_on_the_node_fails_the_launch() {
    in_namespaces(async {
        let (mut site, mut export, guest) = start(&by_kernel("pci:v00008086d00001572")).await;
        assert_eq!(guest.command_line().await, None);
        assert!(site.launch_failure(&export, 1).await.contains("a driver for the node's network card"));

        power_on(&mut site, &mut export, Host { attempt: 2, ..by_kernel("virtio:d1") }).await;
        let arm = rackshare_stage::Hello { architecture: Architecture::Aarch64, ..hello("a") };
        let _agent = Agent::greet(&guest, &arm).await;
        assert!(site.launch_failure(&export, 2).await.contains("use an image for aarch64"));

        power_on(&mut site, &mut export, Host { attempt: 3, netboot: false, ..by_kernel("virtio:d1") }).await;
        assert_eq!(guest.script().await, None);
        assert!(Agent::connect(&guest, "b").await.is_hung_up_on().await);
    });
}

#[tokio::test]
async fn an_upload_is_inspected_unless_that_is_forbidden_and_never_fails_by_it() {
    let (mut site, _) = Site::start(Config::default()).await;
    let mut upload = async |image, offset, rest: &[u8], uninspected| {
        let options = UploadOptions { offset, source: Some("v1".into()), ..UploadOptions::default() };
        let job = UploadJob { image, bytes: Some(rest.len() as u64), max_size: None, options, uninspected };
        let (mut stream, mut line) = (site.stream(StreamJob::Upload(job)).await, String::new());
        stream.write_all(rest).await.unwrap();
        crate::in_time("the reply", stream.read_line(&mut line)).await.unwrap();
        let Ok(StreamReply::Stored { system, .. }) = serde_json::from_str(&line) else { panic!("{line}") };
        system
    };
    let (image, mut content) = (Uuid::new_v4(), linux("6.1.0"));
    let system = upload(image, 0, &content, false).await;
    assert_eq!((&*system.name, &*system.kernel.as_ref().unwrap().version), ("Test", "6.1.0"));
    assert_eq!(upload(image, content.len() as u64, &[], false).await, system);
    assert_eq!(upload(Uuid::new_v4(), 0, &content, true).await, System::default());
    content[2048..].fill(0xff);
    assert_eq!(upload(Uuid::new_v4(), 0, &content, false).await, System::default());
}
