//! The kernel's session, which outlasts its connections.

use super::connect;
use super::login::{self, HEADER_BYTES, MAX_SEGMENT};
use super::transport::{Call, Event, Parameter, Transport, words};
use anyhow::{Context, Error, Result, anyhow, bail};
use rackshare_stage::Login;
use std::os::fd::AsRawFd;
use std::time::Duration;

const PORT: u16 = 3260;
/// The target answers only when the last connection's disk work is over.
const LOGIN_PATIENCE: Duration = Duration::from_secs(30);
/// After so much silence the kernel pings, and after as much again it gives the connection up.
const PING_S: &str = "5";
const FOR_EVER: &str = "-1";
/// A power of two, of which the kernel keeps 15 for itself.
const COMMANDS: u16 = 128;
const COMMANDS_PER_DISK: u16 = 64;
const CONNECTION: u32 = 0;
const STOP_TO_RECOVER: u32 = 3;

pub(super) struct Session<'a> {
    login: &'a Login,
    in_mesh: bool,
    transport: Transport,
    id: u32,
    /// The number of its SCSI host.
    pub(super) host: u32,
    is_bound: bool,
}

impl<'a> Session<'a> {
    pub(super) fn create(login: &'a Login, in_mesh: bool) -> Result<Self> {
        let transport = Transport::open()?;
        let arguments = [&words(&[1])[..], &COMMANDS.to_ne_bytes(), &COMMANDS_PER_DISK.to_ne_bytes()].concat();
        let [id, host] = transport.call(Call::CreateSession, &arguments, &[])?;
        transport.call(Call::CreateConnection, &words(&[id, CONNECTION]), &[])?;
        let session = Self { login, in_mesh, transport, id, host, is_bound: false };
        session.set(Parameter::RecoveryTimeout, FOR_EVER)?;
        Ok(session)
    }

    /// Replaces the connection, if there is one. The kernel then sends again whatever was not answered.
    pub(super) fn log_in(&mut self) -> Result<()> {
        if self.is_bound {
            self.transport.call(Call::StopConnection, &words(&[self.id, CONNECTION, 0, 0, STOP_TO_RECOVER]), &[])?;
            self.is_bound = false;
        }
        self.transport.discard_events();
        let stream = connect((self.login.portal, PORT).into(), self.in_mesh)?;
        let descriptor = u64::try_from(stream.as_raw_fd())?.to_ne_bytes();
        let is_leading = words(&[1]);
        let arguments = [&words(&[self.id, CONNECTION])[..], &descriptor, &is_leading].concat();
        self.is_bound = true;
        self.transport.order(Call::BindConnection, &arguments, &[])?;

        // The packets pass through the kernel, which alone knows the session's command numbers.
        let agreed = login::negotiate(self.login, |header, text| self.exchange(header, text))?;
        let described = [
            (Parameter::MaxReceiveLength, &*MAX_SEGMENT.to_string()),
            (Parameter::PacketsInOrder, "1"),
            (Parameter::SequencesInOrder, "1"),
            (Parameter::PingTimeout, PING_S),
            (Parameter::ReceiveTimeout, PING_S),
            // For sysfs, where udev and iscsiadm look.
            (Parameter::TargetName, &self.login.target_iqn),
            (Parameter::PortalGroup, "1"),
            (Parameter::PersistentAddress, &self.login.portal.to_string()),
            (Parameter::PersistentPort, &PORT.to_string()),
            (Parameter::InterfaceName, "default"),
            (Parameter::InitiatorName, &self.login.initiator_iqn),
            (Parameter::User, &self.login.chap_user),
            (Parameter::Password, &self.login.chap_secret),
        ];
        described.into_iter().try_for_each(|(parameter, value)| self.set(parameter, value))?;
        agreed.into_iter().try_for_each(|(parameter, value)| self.set(parameter, &value.to_string()))?;
        self.transport.order(Call::StartConnection, &words(&[self.id, CONNECTION]), &[])
    }

    /// Events may have been lost if they cannot be read, so that counts as a failure too.
    pub(super) fn await_failure(&self) -> Error {
        loop {
            match self.transport.next_event(self.id, None) {
                Ok(Event::Packet(_)) => {}
                Ok(Event::Failure(code)) => return anyhow!("iSCSI error {code}"),
                Err(error) => return error.into(),
            }
        }
    }

    fn exchange(&self, header: &[u8; HEADER_BYTES], text: &[u8]) -> Result<Vec<u8>> {
        let arguments = words(&[self.id, CONNECTION, header.len().try_into()?, text.len().try_into()?]);
        self.transport.order(Call::SendPacket, &arguments, &[header, text].concat())?;
        match self.transport.next_event(self.id, Some(LOGIN_PATIENCE)).context("no answer")? {
            Event::Packet(packet) => Ok(packet),
            Event::Failure(code) => bail!("the connection ended with iSCSI error {code}"),
        }
    }

    fn set(&self, parameter: Parameter, value: &str) -> Result<()> {
        let value = format!("{value}\0");
        let arguments = words(&[self.id, CONNECTION, parameter as u32, value.len().try_into()?]);
        self.transport
            .call(Call::SetParameter, &arguments, value.as_bytes())
            .with_context(|| format!("{parameter:?}"))?;
        Ok(())
    }
}
