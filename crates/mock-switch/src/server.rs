//! The SSH server, and the handle that a test holds.

use crate::device::{Device, Faults, Kind, Passing};
use crate::terminal::Terminal;
use russh::keys::ssh_key::{LineEnding, private::Ed25519Keypair};
use russh::keys::{HashAlg, PrivateKey};
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Response, Session, VerifiedPublicKey};
use russh::{Channel, ChannelMsg};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

pub const USER: &str = "admin";
pub const PASSWORD: &str = "the-switch's-password";

fn key(seed: u16) -> PrivateKey {
    let mut bytes = [7; 32];
    bytes[..2].copy_from_slice(&seed.to_be_bytes());
    Ed25519Keypair::from_seed(&bytes).into()
}

/// One that every stand-in lets in.
pub fn private_key() -> String {
    key(0).to_openssh(LineEnding::LF).expect("it is a plain key").to_string()
}

struct Shared {
    device: Mutex<Device>,
    sessions: AtomicUsize,
    peak: AtomicUsize,
    logins: AtomicUsize,
}

impl Shared {
    fn device(&self) -> MutexGuard<'_, Device> {
        self.device.lock().expect("no command panics")
    }
}

/// It serves on the runtime that started it, until it is dropped.
pub struct MockSwitch {
    pub kind: Kind,
    pub port: u16,
    shared: Arc<Shared>,
    hang_up: watch::Sender<()>,
}

struct Visitor {
    shared: Arc<Shared>,
    connected: Instant,
}

impl Visitor {
    async fn admit(&self, is_known: bool) -> Result<Auth, russh::Error> {
        let login = self.shared.device().faults.login;
        sleep_until(self.connected + login).await;
        self.shared.logins.fetch_add(is_known.into(), SeqCst);
        Ok(if is_known { Auth::Accept } else { Auth::reject() })
    }
}

impl server::Handler for Visitor {
    type Error = russh::Error;

    async fn auth_password(&mut self, user: &str, password: &str) -> Result<Auth, Self::Error> {
        let takes_passwords = !self.shared.device().faults.interactive_login;
        self.admit(takes_passwords && (user, password) == (USER, PASSWORD)).await
    }

    async fn auth_publickey(&mut self, user: &str, offered: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.admit(user == USER && offered.public_key.key_data() == key(0).public_key().key_data()).await
    }

    async fn auth_keyboard_interactive<'a>(
        &'a mut self,
        user: &str,
        _: &str,
        response: Option<Response<'a>>,
    ) -> Result<Auth, Self::Error> {
        match response.and_then(|mut answers| answers.next()) {
            Some(answer) => self.admit(user == USER && answer == PASSWORD.as_bytes()).await,
            None => Ok(Auth::Partial {
                name: "".into(),
                instructions: "".into(),
                prompts: vec![("Password:".into(), false)].into(),
            }),
        }
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        tokio::spawn(converse(self.shared.clone(), channel));
        Ok(())
    }
}

async fn converse(shared: Arc<Shared>, channel: Channel<Msg>) {
    let (mut from, to) = channel.split();
    // Stamped on arrival, so that the delay is a line's and does not add up over one batch's packets.
    let (arrivals, mut arrived) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(message) = from.wait().await {
            let _ = arrivals.send((Instant::now(), message));
        }
    });
    let mut terminal = Terminal::default();
    while let Some((at, message)) = arrived.recv().await {
        let (kind, round_trip) = {
            let device = shared.device();
            (device.kind, device.faults.round_trip)
        };
        let mut is_dropped = false;
        match message {
            ChannelMsg::RequestShell { .. } if !kind.is_linux() => {
                terminal.output += "########\r\n# Authorised use only #\r\n########\r\n";
                terminal.prompt(kind);
            }
            ChannelMsg::Data { data } => {
                sleep_until(at + round_trip).await;
                is_dropped = terminal.type_in(&mut shared.device(), &String::from_utf8_lossy(&data)).is_err();
            }
            _ => continue,
        }
        if to.data_bytes(std::mem::take(&mut terminal.output)).await.is_err() || is_dropped {
            break;
        }
    }
    let _ = to.close().await;
}

async fn serve(shared: Arc<Shared>, config: Arc<server::Config>, socket: TcpStream, mut hang_up: watch::Receiver<()>) {
    let open = shared.sessions.fetch_add(1, SeqCst) + 1;
    shared.peak.fetch_max(open, SeqCst);
    let has_room = shared.device().faults.most_sessions.is_none_or(|most| open <= most);
    let visitor = Visitor { shared: shared.clone(), connected: Instant::now() };
    if has_room
        && socket.set_nodelay(true).is_ok()
        && let Ok(session) = server::run_stream(config, socket, visitor).await
    {
        let handle = session.handle();
        tokio::select! {
            _ = session => {}
            _ = hang_up.changed() => drop(handle.disconnect(russh::Disconnect::ByApplication, String::new(), String::new()).await),
        }
    }
    shared.sessions.fetch_sub(1, SeqCst);
}

impl MockSwitch {
    /// With ports from 1, as they leave the factory.
    pub async fn start(kind: Kind, ports: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let port = listener.local_addr().expect("it is bound").port();
        let [sessions, peak, logins] = Default::default();
        let shared = Arc::new(Shared { device: Device::new(kind, ports).into(), sessions, peak, logins });
        let mut config = server::Config::default();
        (config.keys, config.auth_rejection_time) = (vec![key(port)], Duration::ZERO);
        let config = Arc::new(config);
        let (hang_up, mut hung_up) = watch::channel(());
        let served = shared.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    changed = hung_up.changed() => if changed.is_err() { return },
                    Ok((socket, _)) = listener.accept() => drop(tokio::spawn(serve(served.clone(), config.clone(), socket, hung_up.clone()))),
                }
            }
        });
        Self { kind, port, shared, hang_up }
    }

    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.kind.scheme(), self.port)
    }

    pub fn host_key(&self) -> String {
        key(self.port).public_key().fingerprint(HashAlg::Sha256).to_string()
    }

    pub fn set_faults(&self, faults: Faults) {
        self.shared.device().faults = faults;
    }

    /// Whether `reject_nth` or `drop_at_nth` is still counting.
    pub fn fault_is_pending(&self) -> bool {
        let faults = &self.shared.device().faults;
        faults.reject_nth.or(faults.drop_at_nth).is_some()
    }

    /// Commands apart by `; `, as an operator would type them. All must be accepted.
    #[track_caller]
    pub fn by_hand(&self, commands: &str) {
        let mut terminal = Terminal::default();
        for command in commands.split("; ") {
            let outcome = terminal.run(&mut self.shared.device(), command);
            assert!(outcome.is_ok(), "{:?} refused `{command}`: {outcome:?}", self.kind);
        }
    }

    /// Ends every session, as an idle timeout does.
    pub fn hang_up(&self) {
        self.hang_up.send_replace(());
    }

    /// What was not saved is lost.
    pub fn reboot(&self) {
        let mut device = self.shared.device();
        device.running = device.saved.clone();
        self.hang_up();
    }

    /// A server that speaks LLDP.
    pub fn plug(&self, port: &str, mac: &str) {
        self.shared.device().cables.insert(port.into(), mac.into());
    }

    pub fn passing(&self, port: &str) -> Passing {
        self.shared.device().passing(port)
    }

    /// The port's settings that are only kept and shown.
    pub fn notes(&self, port: &str) -> BTreeSet<String> {
        self.shared.device().running.ports[port].notes.clone()
    }

    /// Every VLAN that the port has passed at any moment since the last call for it.
    pub fn exposure(&self, port: &str) -> BTreeSet<u16> {
        self.shared.device().exposed.insert(port.into(), BTreeSet::new()).unwrap_or_default()
    }

    /// Those that came over SSH since the last call.
    pub fn commands(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.device().commands)
    }

    pub fn logins(&self) -> usize {
        self.shared.logins.load(SeqCst)
    }

    /// The most connections that were open or tried at once.
    pub fn peak_sessions(&self) -> usize {
        self.shared.peak.load(SeqCst)
    }
}
