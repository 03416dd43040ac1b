//! Learning policies, and what they pass and refuse.

use crate::logs::{APPLICATION, IPL, Line, edited, utf16, with_event};
use crate::rig::{Machine, UNIFIED, learn, policy, verifier};
use crate::{assert_refused, through_json};
use rackshare_attest::log::EventLog;
use rackshare_attest::{Part, Policy, Reason, Refusal, Variant};
use rackshare_tpm::Digest;

const STUB: &[u8] = include_bytes!("../boots/efi-stub.log");

/// A machine really boots this way.
fn boot(log: &[u8], policy: &Policy) -> Result<String, Refusal> {
    Machine::boot(log).attest(policy).verdict.map(|attested| attested.variant)
}

fn changed(log: &[u8], words: &str) -> Vec<u8> {
    with_event(log, words, |line| line.digest.0[0] ^= 1)
}

/// The recorded firmware, and then shim and GRUB as they log a boot from the network.
fn grub(server: &str, mac: &str, arguments: &str) -> Vec<u8> {
    let text = |label, text: String| Line::new(8, IPL, text.as_bytes(), format!("{label}: {text}\0").as_bytes());
    let file =
        |name: &str, contents: &[u8]| Line::new(9, IPL, contents, format!("(tftp,{server})/{name}\0").as_bytes());
    edited(STUB, |lines| {
        lines.retain(|line| line.pcr != 9 && line.kind != APPLICATION);
        lines.extend([
            Line::new(4, APPLICATION, b"shim", &[0; 32]),
            Line::new(4, APPLICATION, b"GRUB", &[0; 32]),
            text("grub_cmd", format!("source (tftp,{server})/grub.cfg-01-{mac}")),
            file(&format!("grub.cfg-01-{mac}"), b"the menu"),
            text("grub_cmd", format!("linux (tftp,{server})/vmlinuz {arguments}")),
            file("vmlinuz", b"the kernel"),
            text("kernel_cmdline", format!("(tftp,{server})/vmlinuz {arguments}")),
            text("grub_cmd", "initrd /initrd".into()),
            file("initrd", b"the initramfs"),
        ]);
    })
}

#[test]
fn one_policy_fits_the_stage_on_every_node_although_its_command_line_names_a_nic() {
    let (policy, other) = (policy(include_bytes!("../boots/grub.log")), include_bytes!("../boots/grub-other-mac.log"));
    assert_eq!(boot(other, &policy).unwrap(), "good");
    let other_options = edited(other, |lines| {
        lines.iter_mut().filter(|line| line.pcr == 9).nth_back(1).unwrap().digest.0[0] ^= 1;
    });
    assert_refused(boot(&other_options, &policy), Reason::ChangedCommandLine, "in PCR 9");
}

#[test]
fn an_alike_node_passes_whatever_its_mac_and_boot_order() {
    let policy = through_json(&policy(UNIFIED));
    assert_eq!(boot(include_bytes!("../boots/ipxe-unified-other-mac.log"), &policy).unwrap(), "good");
    let second_attempt = edited(UNIFIED, |lines| {
        let action = b"Returning from EFI Application from Boot Option";
        lines.push(Line::new(4, 0x8000_0007, action, action));
    });
    boot(&second_attempt, &policy).unwrap();
    assert!(policy.variants[0].left_out().keys().any(|why| why.contains("MAC addresses")));
}

#[test]
fn each_changed_part_is_named() {
    let grub = grub("10.0.0.1", "52-54-00-00-00-01", "quiet");
    for (good, event, reason, words) in [
        (UNIFIED, "firmware blob", Reason::ChangedFirmware, "firmware: firmware blob"),
        (UNIFIED, "option ROM", Reason::ChangedFirmware, "in PCR 2"),
        (UNIFIED, "section \".linux", Reason::ChangedStage, "kernel: unified image's section \".linux\" has changed"),
        (UNIFIED, "section \".initrd", Reason::ChangedStage, "initramfs: "),
        (UNIFIED, "section \".cmdline", Reason::ChangedCommandLine, "in PCR 11"),
        (STUB, "EFI application", Reason::ChangedStage, "kernel: EFI application"),
        (STUB, "initramfs", Reason::ChangedStage, "initramfs has changed"),
        (STUB, "command line", Reason::ChangedCommandLine, "kernel command line has changed"),
        (&grub, "EFI application", Reason::ChangedStage, "boot loader: "),
        (&grub, "file \"(tftp,10.0.0.1)/vmlinuz", Reason::ChangedStage, "kernel: GRUB file"),
        (&grub, "file \"(tftp,10.0.0.1)/initrd", Reason::ChangedStage, "initramfs: GRUB file"),
    ] {
        assert_refused(boot(&changed(good, event), &policy(good)), reason, words);
    }
    let other_keys = with_event(UNIFIED, "variable \"db\"", |line| {
        line.data[0] ^= 1;
        line.digest = Digest::of(&[&line.data]);
    });
    assert_refused(boot(&other_keys, &policy(UNIFIED)), Reason::ChangedSettings, "EFI variable \"db\" has changed");
}

#[test]
fn a_command_line_from_outside_the_image_is_refused() {
    let text = utf16("init=/bin/sh");
    let log = edited(UNIFIED, |lines| lines.push(Line::new(12, IPL, &text, &text)));
    assert_refused(boot(&log, &policy(UNIFIED)), Reason::ChangedCommandLine, "kernel command line \"init=/bin/sh\"");
}

#[test]
fn grub_may_name_any_server_but_the_kernels_arguments_are_exact() {
    let policy = policy(&grub("10.0.0.1", "52-54-00-00-00-01", "a=52:54:00:00:00:01"));
    boot(&grub("10.9.8.7", "52-54-00-ab-cd-ef", "a=52:54:00:00:00:01"), &policy).unwrap();
    for arguments in ["a=52:54:00:00:00:02", "a=52:54:00:00:00:01 init=/bin/sh"] {
        assert_refused(
            boot(&grub("10.0.0.1", "52-54-00-00-00-01", arguments), &policy),
            Reason::ChangedCommandLine,
            "a=",
        );
    }
}

#[test]
fn code_cannot_hide_behind_a_label_that_is_left_out() {
    let action = b"Calling EFI Application from Boot Option";
    let variable = [&[0; 24][..], &7_u64.to_le_bytes(), b"rootkit"].concat();
    for (line, reason) in [
        (Line::new(4, 0x8000_0007, b"rootkit", action), Reason::EditedLog),
        (Line::new(4, 0x8000_0002, b"rootkit", &variable), Reason::ChangedStage),
        (Line::new(2, 0x8000_0009, b"rootkit", b""), Reason::ChangedFirmware),
        (Line::new(4, 3, b"rootkit", b""), Reason::EditedLog),
    ] {
        assert_refused(boot(&edited(UNIFIED, |lines| lines.push(line)), &policy(UNIFIED)), reason, "PCR");
    }
}

#[test]
fn the_order_of_events_counts() {
    let swapped = edited(UNIFIED, |lines| {
        let first = lines.iter().position(|line| line.pcr == 9).unwrap();
        lines.swap(first, first + 1);
    });
    assert_refused(boot(&swapped, &policy(UNIFIED)), Reason::ChangedCommandLine, "is replaced by");
}

#[test]
fn an_edited_log_is_refused() {
    let grub = grub("10.0.0.1", "52-54-00-00-00-01", "quiet");
    let tampered = changed(&grub, "firmware blob");
    for (booted, shown, words) in [
        (&tampered, grub.clone(), "for PCR 0"),
        (&grub, edited(&grub, |lines| drop(lines.pop())), "for PCR 9"),
        (&grub, with_event(&grub, "SecureBoot", |line| line.data[32] ^= 1), "in PCR 7 was edited"),
        (&grub, with_event(&grub, "command line", |line| line.data[40] ^= 1), "not what was measured"),
        (&grub, with_event(&grub, "BootOrder", |line| *line.data.last_mut().unwrap() ^= 1), "in PCR 1 was edited"),
        (
            &grub,
            with_event(&grub, "/initrd", |line| line.data = b"/harmless\0".into()),
            "logged as GRUB file \"/harmless",
        ),
        (&grub, with_event(&grub, "EFI application", |line| line.kind = 0x8000_0004), "is logged as EFI driver"),
    ] {
        let mut machine = Machine::boot(booted);
        machine.log = shown;
        assert_refused(machine.attest(&policy(&grub)).verdict, Reason::EditedLog, words);
    }
}

#[test]
fn a_log_may_lack_the_exit_from_boot_services() {
    let (session, mut answer) = Machine::boot(UNIFIED).challenge(&verifier());
    answer.event_log.0 = edited(UNIFIED, |lines| lines.retain(|line| !line.data.starts_with(b"Exit Boot")));
    session.finish(answer, &policy(UNIFIED)).verdict.unwrap();
}

#[test]
fn no_policy_is_learned_from_a_boot_that_leaves_a_part_unmeasured() {
    let without = |keep: fn(&Line) -> bool| edited(STUB, |lines| lines.retain(keep));
    for (log, words) in [
        (include_bytes!("../boots/ipxe-unmeasured-initrd.log").to_vec(), "does not measure the initramfs;"),
        (without(|line| line.kind != 0x8000_0008), "does not measure the firmware's code;"),
        (without(|line| line.kind != APPLICATION), "does not measure the boot loader, the kernel;"),
        (without(|line| !line.data.ends_with(b"LoadOptions\0")), "does not measure the command line;"),
    ] {
        assert_refused(Variant::learn("", &EventLog::parse(&log).unwrap()), Reason::NotCovered, words);
    }
}

#[test]
fn a_firmware_update_is_learned_from_its_refusal_and_reviewed() {
    let (update, mut policy) = (changed(UNIFIED, "firmware blob"), policy(UNIFIED));
    assert_refused(boot(UNIFIED, &Policy::default()), Reason::NoPolicy, "learn one");
    let evidence = Machine::boot(&update).attest(&policy).evidence.unwrap();
    let variant = Variant::learn("updated", &evidence.event_log().unwrap()).unwrap();
    let [difference] = &policy.variants[0].differences(&variant)[..] else { panic!("one thing differs") };
    assert_eq!(difference.part(), Part::Firmware);
    policy.variants.extend([variant, learn(&changed(UNIFIED, "section \".initrd"))]);
    assert_eq!(boot(&update, &policy).unwrap(), "updated");
    assert_eq!(boot(UNIFIED, &policy).unwrap(), "good");
    boot(&changed(&update, "section \".initrd"), &policy).expect_err("parts of two variants make no third");
}

#[test]
fn a_later_format_is_refused() {
    let later = serde_json::from_str::<Policy>(r#"{"format": 2, "model": "", "variants": []}"#);
    assert!(later.unwrap_err().to_string().contains("format 2 needs a later release"));
}
