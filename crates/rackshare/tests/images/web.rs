//! A web server on loopback, with the habits and faults of those that publish images.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

/// `/file` is the file, `/latest` leads to it, and nothing else is found.
#[derive(Clone, Default)]
pub(crate) struct Habits {
    pub file: Vec<u8>,
    pub tag: Option<&'static str>,
    pub ranges: bool,
    pub chunked: bool,
    /// The first answer with a body stops here, until [`Web::go_on`] or [`Web::hang_up`].
    pub stops_at: Option<usize>,
}

#[derive(Default)]
struct State {
    habits: Habits,
    stopped: Option<(TcpStream, Vec<u8>)>,
    ranges_served: Vec<usize>,
}

pub(crate) struct Web {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Web {
    pub(crate) fn serve(habits: Habits) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { habits, ..State::default() }));
        let web = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                // A client may hang up on what it does not need.
                std::thread::spawn(move || answer(socket, &state));
            }
        });
        web
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn stopped(&self) -> (TcpStream, Vec<u8>) {
        crate::eventually("the server stops", 60, || self.state().stopped.take())
    }

    pub(crate) fn go_on(&self) {
        let (mut socket, rest) = self.stopped();
        _ = socket.write_all(&rest);
    }

    pub(crate) fn hang_up(&self) {
        drop(self.stopped());
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Habits)) {
        change(&mut self.state().habits);
    }

    /// Where each one began.
    pub(crate) fn ranges_served(&self) -> Vec<usize> {
        self.state().ranges_served.clone()
    }
}

fn answer(mut socket: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines = BufReader::new(Read::by_ref(&mut socket)).lines().map_while(Result::ok);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| request.iter().find_map(|line| line.strip_prefix(name));
    assert_eq!(header("authorization: "), None, "the site's token must stay with the site");
    let bare = "connection: close\r\ncontent-length: 0\r\n\r\n";
    match header("GET ").and_then(|line| line.split(' ').next()) {
        Some("/file") => {}
        Some("/latest") => return write!(socket, "HTTP/1.1 302 Found\r\nlocation: /file\r\n{bare}"),
        _ => return write!(socket, "HTTP/1.1 404 Not Found\r\n{bare}"),
    }
    let Habits { file, tag, ranges, chunked, .. } = state.lock().unwrap().habits.clone();
    let start = header("range: bytes=").filter(|_| ranges && header("if-range: ") == tag);
    let start = start.map(|range| range.trim_end_matches('-').parse::<usize>().unwrap());
    state.lock().unwrap().ranges_served.extend(start);
    let status = start.map_or("200 OK".into(), |start| {
        format!("206 Partial Content\r\ncontent-range: bytes {start}-{}/{}", file.len() - 1, file.len())
    });
    let (tag, body) = (tag.map(|tag| format!("etag: {tag}\r\n")).unwrap_or_default(), &file[start.unwrap_or(0)..]);
    write!(socket, "HTTP/1.1 {status}\r\nconnection: close\r\n{tag}")?;
    match chunked {
        true => write!(socket, "transfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len())?,
        false => write!(socket, "content-length: {}\r\n\r\n", body.len())?,
    }
    let body = [body, if chunked { b"\r\n0\r\n\r\n" } else { b"" }].concat();
    let stop = state.lock().unwrap().habits.stops_at.take();
    socket.write_all(&body[..stop.unwrap_or(body.len())])?;
    if let Some(stop) = stop {
        state.lock().unwrap().stopped = Some((socket, body[stop..].into()));
    }
    Ok(())
}
