//! A stand-in for a cluster, which the script connector reaches over loopback. Each job takes one node.

use crate::rig::{cluster, until};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

/// Gives the lines of a [[cluster]] that pass each command to `answer`. `on_boot` is the verb `boot`.
pub(crate) fn serve(mut answer: impl FnMut(&str, &str) -> Option<String> + Send + 'static) -> [String; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Some(Ok(line)) = BufReader::new(&stream).lines().next() else { continue };
            let (verb, node) = line.split_once(' ').unwrap_or((&line, ""));
            // The controller may have been killed.
            let _ = answer(verb, node).map(|reply| writeln!(stream, "{reply}"));
        }
    });
    let relay = format!(
        r#"'bash', '-ec', 'exec 3<> /dev/tcp/127.0.0.1/{port}; echo "$@" >&3; read -r a <&3; echo "$a"', 'relay'"#
    );
    [format!("connector = {{ kind = 'script', command = [{relay}] }}"), format!("on_boot = [{relay}, 'boot']")]
}

#[derive(Default)]
pub(crate) struct State {
    pub nodes: BTreeMap<String, Node>,
    pub waiting: u32,
    pub preempted: u32,
    pub surveys: u32,
    pub is_broken: bool,
    pub refuses_nodes: bool,
}

#[derive(Default)]
pub(crate) struct Node {
    pub is_busy: bool,
    pub mark: Option<&'static str>,
}

impl State {
    pub(crate) fn running(&self) -> usize {
        self.nodes.values().filter(|node| node.is_busy).count()
    }

    pub(crate) fn finish_all(&mut self) {
        self.nodes.values_mut().for_each(|node| node.is_busy = false);
    }

    fn survey(&mut self) -> String {
        for node in
            self.nodes.values_mut().filter(|node| !node.is_busy && node.mark.is_none()).take(self.waiting as usize)
        {
            node.is_busy = true;
            self.waiting -= 1;
        }
        let member = |node: &Node| json!({"work": u32::from(node.is_busy), "pinned": node.is_busy, "mark": node.mark});
        let nodes: BTreeMap<_, _> = self.nodes.iter().map(|(name, node)| (name, member(node))).collect();
        json!({"used": self.running(), "waiting": self.waiting, "nodes": nodes}).to_string()
    }

    fn answer(&mut self, verb: &str, name: &str) -> Option<String> {
        self.surveys += u32::from(verb == "survey");
        match verb {
            _ if self.is_broken => return None,
            "survey" => return Some(self.survey()),
            "boot" if self.refuses_nodes => return None,
            "boot" => _ = self.nodes.entry(name.into()).or_default(),
            "admit" => self.nodes.get_mut(name)?.mark = None,
            "drain" => self.nodes.get_mut(name)?.mark = Some("leaving"),
            "park" => self.nodes.get_mut(name)?.mark = Some("away"),
            "preempt" => {
                let had_work = u32::from(std::mem::take(&mut self.nodes.get_mut(name)?.is_busy));
                (self.preempted, self.waiting) = (self.preempted + had_work, self.waiting + had_work);
            }
            _ => return None,
        }
        Some(String::new())
    }
}

pub(crate) struct Queue {
    state: Arc<Mutex<State>>,
    lines: [String; 2],
}

impl Queue {
    pub(crate) fn with_jobs(waiting: u32) -> Self {
        let state = Arc::new(Mutex::new(State { waiting, ..State::default() }));
        let shared = state.clone();
        Self { state, lines: serve(move |verb, node| shared.lock().unwrap().answer(verb, node)) }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn cluster(&self, name: &str, changes: &[&str]) -> String {
        cluster(name, &[changes, &[&self.lines[0], &self.lines[1]]].concat())
    }

    #[track_caller]
    pub(crate) fn await_running(&self, jobs: usize) {
        until(&format!("{jobs} jobs run"), || self.state().running() == jobs);
    }

    #[track_caller]
    pub(crate) fn await_mark(&self, node: &str, mark: &str) {
        until(&format!("{node} is {mark}"), || self.state().nodes.get(node).is_some_and(|it| it.mark == Some(mark)));
    }

    /// For showing that something does not happen.
    #[track_caller]
    pub(crate) fn await_rounds(&self, rounds: u32) {
        let before = self.state().surveys;
        until("some rounds pass", || self.state().surveys > before + rounds);
    }
}
