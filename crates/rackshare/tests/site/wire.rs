//! HTTP written by hand, so that a test can send what no client would.

use crate::common::User;
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub(crate) const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: rackshare-stream\r\n";

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    head: String,
    /// Errors under `/blazar` have Blazar's shape.
    from_blazar: bool,
    pub text: String,
    /// What follows, such as a console.
    pub stream: BufReader<TcpStream>,
}

impl Reply {
    pub(crate) fn read(socket: TcpStream) -> io::Result<Self> {
        let (mut stream, mut head) = (BufReader::new(socket), String::new());
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        Ok(Self {
            status: head[9..12].parse().unwrap(),
            head,
            from_blazar: false,
            text: String::from_utf8_lossy(&body).into(),
            stream,
        })
    }

    #[track_caller]
    pub(crate) fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// Checks that this is an RFC 9457 error that names the cause.
    #[track_caller]
    pub(crate) fn problem(&self, status: u16, cause: &str) {
        let problem = self.expect(status);
        if self.from_blazar {
            return assert!(problem["error_message"].as_str().unwrap().contains(cause), "{cause:?}: {problem}");
        }
        assert!(self.head.contains("content-type: application/problem+json"), "{}", self.head);
        assert_eq!(problem["status"], status);
        assert!(problem["type"].as_str().unwrap().starts_with("urn:rackshare:") && problem["title"].is_string());
        let said = format!("{} {}", problem["detail"].as_str().unwrap(), problem["problems"]);
        assert!(said.contains(cause), "it should say {cause:?}: {said}");
    }

    #[track_caller]
    pub(crate) fn await_echo(&mut self, line: &str) {
        writeln!(self.stream.get_mut(), "{line}").unwrap();
        assert!(self.stream.by_ref().lines().any(|shown| shown.unwrap().contains(line)));
    }

    #[track_caller]
    pub(crate) fn await_close(&mut self) {
        self.stream.read_to_end(&mut Vec::new()).expect("the site closes the stream");
    }
}

impl User {
    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(self.url().strip_prefix("http://").unwrap())?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(socket)
    }

    /// Sends a request's head. `route` is like `GET /v1/nodes`, and an empty token is left out.
    pub(crate) fn begin(&self, route: &str, headers: &str, length: usize) -> io::Result<TcpStream> {
        let token =
            if self.token().is_empty() { String::new() } else { format!("Authorization: Bearer {}\r\n", self.token()) };
        let head = format!("{route} HTTP/1.1\r\nHost: site\r\n{token}{headers}Content-Length: {length}\r\n\r\n");
        let mut socket = self.connect()?;
        socket.set_nodelay(true)?;
        socket.write_all(head.as_bytes())?;
        Ok(socket)
    }

    pub(crate) fn attempt(&self, route: &str, headers: &str, body: impl AsRef<[u8]>) -> io::Result<Reply> {
        let mut socket = self.begin(route, headers, body.as_ref().len())?;
        // The site can refuse, and hang up, before it has the body.
        let _ = socket.write_all(body.as_ref());
        Ok(Reply { from_blazar: route.contains(" /blazar/"), ..Reply::read(socket)? })
    }

    #[track_caller]
    pub(crate) fn send(&self, route: &str, body: impl ToString) -> Reply {
        self.attempt(route, "", body.to_string()).unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").expect(200)
    }

    #[track_caller]
    pub(crate) fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn open_console(&self, node: &str) -> Reply {
        let console = self.attempt(&format!("GET /v1/nodes/{node}/console"), UPGRADE, "").unwrap();
        console.expect(101);
        console
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        let mut bearer = self.clone();
        bearer.settings.insert("RACKSHARE_TOKEN".into(), token.into());
        bearer
    }
}
