//! Stand-ins for a project's web server and the operator's mail server.

use crate::common::{RACKSHARE, Site, eventually};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use tempfile::NamedTempFile;

pub(crate) const ALLOW_LOOPBACK: &str = "[webhooks]\nallow = ['127.0.0.1/32']\n";

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}
type Connection = BufReader<Box<dyn Stream>>;

/// For 127.0.0.1, signed by itself.
pub(crate) struct Certificate {
    file: NamedTempFile,
    config: Arc<ServerConfig>,
}

impl Certificate {
    pub(crate) fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, made.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(rackshare_api::crypto_provider());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.into()], key);
        Self { file, config: Arc::new(config.unwrap()) }
    }

    /// A site whose system trusts this certificate.
    pub(crate) fn trusting_site(&self, config: &str) -> Site {
        let trust = format!("SSL_CERT_FILE={}", self.file.path().display());
        let site = Site::launch(&["env", &trust, RACKSHARE, "serve", "--listen", "127.0.0.1:0"], config);
        site.add_nodes(1);
        site
    }
}

fn connection(socket: &TcpStream, tls: Option<&Arc<ServerConfig>>) -> io::Result<Connection> {
    let socket = socket.try_clone()?;
    Ok(BufReader::new(match tls {
        Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket)),
        None => Box::new(socket),
    }))
}

fn read_line(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    match connection.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end_matches(['\r', '\n']).into()),
    }
}

fn read_until(connection: &mut Connection, last: &str) -> io::Result<Vec<String>> {
    std::iter::repeat_with(|| read_line(connection))
        .take_while(|line| !line.as_ref().is_ok_and(|it| it == last))
        .collect()
}

fn read_headers(connection: &mut Connection) -> io::Result<BTreeMap<String, String>> {
    let lines = read_until(connection, "")?;
    let pairs = lines.iter().filter_map(|line| line.split_once(": "));
    Ok(pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect())
}

fn say(connection: &mut Connection, text: &str) -> io::Result<()> {
    connection.get_mut().write_all(format!("{text}\r\n").as_bytes())?;
    connection.get_mut().flush()
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// The request line, or the SMTP commands.
    pub envelope: Vec<String>,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Default)]
struct Book {
    answer: String,
    connections: usize,
    messages: Vec<Message>,
}

/// Keeps every message, whatever it answers.
#[derive(Clone)]
pub(crate) struct Receiver {
    pub port: u16,
    book: Arc<Mutex<Book>>,
}

impl Receiver {
    fn start(answer: &str, talk: impl Fn(&Self, TcpStream) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { port: listener.local_addr().unwrap().port(), book: Arc::default() };
        receiver.answer(answer);
        let own = receiver.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                own.book.lock().unwrap().connections += 1;
                let (own, talk) = (own.clone(), talk.clone());
                std::thread::spawn(move || talk(&own, socket));
            }
        });
        receiver
    }

    pub(crate) fn web(certificate: Option<&Certificate>) -> Self {
        let tls = certificate.map(|certificate| certificate.config.clone());
        Self::start("204 No Content", move |receiver, socket| {
            let connection = &mut connection(&socket, tls.as_ref())?;
            let (envelope, headers) = (vec![read_line(connection)?], read_headers(connection)?);
            let mut body = String::new();
            connection.take(headers["content-length"].parse().unwrap()).read_to_string(&mut body)?;
            let answer = receiver.keep(Message { envelope, headers, body });
            say(connection, &format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\n"))
        })
    }

    /// With a certificate, it offers STARTTLS.
    pub(crate) fn mail(certificate: Option<&Certificate>) -> Self {
        let tls = certificate.map(|certificate| certificate.config.clone());
        Self::start("250 taken", move |receiver, socket| {
            let (mut line, mut envelope) = (connection(&socket, None)?, Vec::new());
            say(&mut line, "220 stand-in")?;
            loop {
                let command = read_line(&mut line)?;
                envelope.push(command.clone());
                match command.split(' ').next().unwrap() {
                    "EHLO" if tls.is_some() => say(&mut line, "250-stand-in\r\n250-STARTTLS\r\n250 AUTH PLAIN")?,
                    "EHLO" => say(&mut line, "250-stand-in\r\n250 AUTH PLAIN")?,
                    "STARTTLS" => {
                        say(&mut line, "220 go on")?;
                        line = connection(&socket, tls.as_ref())?;
                    }
                    "AUTH" => say(&mut line, "235 welcome")?,
                    "DATA" => {
                        say(&mut line, "354 go on")?;
                        let (headers, body) = (read_headers(&mut line)?, read_until(&mut line, ".")?.join("\n"));
                        let answer = receiver.keep(Message { envelope: std::mem::take(&mut envelope), headers, body });
                        say(&mut line, &answer)?;
                    }
                    "QUIT" => return say(&mut line, "221 bye"),
                    _ => say(&mut line, "250 fine")?,
                }
            }
        })
    }

    fn keep(&self, message: Message) -> String {
        let mut book = self.book.lock().unwrap();
        book.messages.push(message);
        book.answer.clone()
    }

    /// From now on. It begins with a status code.
    pub(crate) fn answer(&self, answer: &str) {
        self.book.lock().unwrap().answer = answer.into();
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The table of a site's configuration that makes this its mail server.
    pub(crate) fn smtp(&self) -> String {
        format!("[smtp]\nhost = '127.0.0.1'\nport = {}\nfrom = 'Rackshare <site@example.org>'\n", self.port)
    }

    pub(crate) fn connections(&self) -> usize {
        self.book.lock().unwrap().connections
    }

    pub(crate) fn messages(&self) -> Vec<Message> {
        self.book.lock().unwrap().messages.clone()
    }

    #[track_caller]
    pub(crate) fn await_messages(&self, count: usize) -> Vec<Message> {
        let enough = || Some(self.messages()).filter(|messages| messages.len() >= count);
        eventually(&format!("{count} messages have come"), 60, enough)
    }
}
