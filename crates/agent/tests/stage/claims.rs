//! Whom a stage with a TPM obeys, once a verifier has claimed it.

use crate::firmware::start_tpm;
use crate::machine::{self, Agent, Machine, isolated};
use crate::{assert_fails, boot_order};
use rackshare_attest::{ExpectedTpm, Makers, Policy, Reason, Session};
use rackshare_facts::Architecture;
use rackshare_stage::seal::{MAX_PIECE_BYTES, Purpose, Seal};
use rackshare_stage::{Answer, Order, line};
use rackshare_tpm::Digest;

const QEMU: &str = "qemu-system-x86_64 -M q35 -m 512
    -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd
    -drive if=pflash,format=raw,snapshot=on,file=/usr/share/OVMF/OVMF_VARS_4M.fd
    -chardev socket,id=tpm,path=tpm.ctrl -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm";

/// No policy approves anything here, so a stage that is otherwise in order gives [`Reason::NoPolicy`].
fn examine(agent: &mut Agent, key: u8, purpose: Purpose) -> Result<(Reason, Seal), Answer> {
    let Answer::Identity { identity, greeting } = agent.ask(&Order::Identify, &[]) else { panic!("no identity") };
    let (seal, reply) = Seal::accept(&Digest([key; 32]), &greeting, purpose).unwrap();
    let tpm = ExpectedTpm { fingerprint: identity.fingerprint(), makers: Makers::Unchecked };
    let (session, challenge) = Session::begin(identity, tpm, seal.verifier.clone(), seal.channel.clone()).unwrap();
    match agent.ask(&Order::Prove { reply, challenge }, &[]) {
        Answer::Proof(proof) => Ok((session.finish(*proof, &Policy::default()).verdict.unwrap_err().reason, seal)),
        other => Err(other),
    }
}

#[test]
#[ignore = "emulates UEFI and four boots"]
fn a_claimed_stage_starts_only_what_its_verifier_seals_and_every_kexec_shows() {
    isolated(Architecture::X86_64, |stage| {
        let mut machine = Machine::new();
        start_tpm(&mut machine, "");
        machine.power_on(stage, QEMU);
        let mut agent = machine.accept();
        assert_fails(&agent.ask(&Order::Sealed, &[]), "no verifier");
        assert_eq!(examine(&mut agent, 1, Purpose::Examine).unwrap().0, Reason::NoPolicy);
        let (reason, mut seal) = examine(&mut agent, 1, Purpose::Start).unwrap();
        assert_eq!(reason, Reason::NoPolicy);

        let (order, payload) = boot_order(stage, machine::command_line(stage));
        assert_fails(&agent.ask(&order, &payload), "has claimed the stage");
        assert_fails(&examine(&mut agent, 2, Purpose::Start).err().unwrap(), "has claimed the stage");
        let mut sealed = Vec::new();
        line::write(&mut sealed, &order).unwrap();
        sealed.extend(&payload);
        let frames: Vec<u8> = sealed.chunks(MAX_PIECE_BYTES).flat_map(|piece| seal.wrap(piece)).collect();
        assert!(matches!(agent.ask(&Order::Sealed, &frames), Answer::Leaving { .. }));
        drop(agent);
        assert_eq!(examine(&mut machine.accept(), 1, Purpose::Examine).unwrap().0, Reason::NotTheStage);

        machine.stop();
        start_tpm(&mut machine, "");
        machine.power_on(stage, QEMU);
        let mut agent = machine.accept();
        assert_eq!(agent.ask(&order, &payload), Answer::Done);
        drop(agent);
        assert_eq!(examine(&mut machine.accept(), 1, Purpose::Examine).unwrap().0, Reason::NotTheStage);
    });
}
