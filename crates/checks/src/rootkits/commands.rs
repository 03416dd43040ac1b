//! What a line of shell does that an honest startup file seldom would. It is read by its looks, and never run.

use crate::paths::{self, is_within};

const INTERPRETERS: &[&str] =
    &["sh", "ash", "bash", "dash", "zsh", "python", "python3", "perl", "php", "eval", "source", "."];

/// Words after which the real command comes.
const WRAPPERS: &[&str] = &[
    "!", "{", "busybox", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "setsid", "sudo",
    "then", "timeout", "while",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Sign {
    RunsDownload,
    RemoteShell,
    OddPlace(String),
}

struct Command<'l> {
    /// Empty if there is only an interpreter, which then reads its input.
    program: &'l str,
    arguments: Vec<&'l str>,
    interpreted: bool,
    /// What ended it.
    end: Option<char>,
}

impl<'l> Command<'l> {
    fn parse(text: &'l str) -> Self {
        let end = text.chars().last().filter(|c| is_separator(*c));
        let mut words = text.trim_end_matches(is_separator).split_whitespace().map(|word| word.trim_end_matches(')'));
        let (mut interpreted, mut redirected) = (false, false);
        let program = words.find(|word| {
            let name = paths::name(word);
            let plain = !is_odd_place(word);
            interpreted |= plain && INTERPRETERS.contains(&name);
            let lead = word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=');
            let lead = lead || ["", "$", "<"].contains(word) || word.starts_with('>');
            let lead = std::mem::replace(&mut redirected, word.ends_with('>')) || lead;
            !(lead || plain && (INTERPRETERS.contains(&name) || WRAPPERS.contains(&name)))
        });
        Self { program: program.unwrap_or(""), arguments: words.collect(), interpreted, end }
    }

    fn is(&self, names: &[&str]) -> bool {
        names.contains(&paths::name(self.program))
    }

    fn has(&self, arguments: &[&str]) -> bool {
        self.arguments.iter().any(|argument| arguments.contains(argument))
    }

    fn fetches(&self) -> bool {
        self.is(&["curl", "wget", "tftp"])
    }

    fn runs_input(&self) -> bool {
        self.interpreted && self.program.is_empty()
    }
}

fn is_separator(c: char) -> bool {
    matches!(c, ';' | '|' | '&' | '`' | '(')
}

pub(super) fn signs(line: &str) -> Vec<Sign> {
    let line = line.split(" #").next().unwrap_or(line).replace(['"', '\''], "");
    // With no `(`, a `)` ends the patterns of a `case`.
    let subshells = line.contains('(');
    let line = Vec::from_iter(line.split_whitespace().filter(|word| subshells || !word.ends_with(')'))).join(" ");
    let commands: Vec<Command> = line.split_inclusive(is_separator).map(Command::parse).collect();
    let hides_code = |it: &Command| it.fetches() || it.is(&["base64"]) && it.has(&["-d", "--decode"]);
    let piped = commands.windows(2).any(|pair| pair[0].end == Some('|') && pair[1].runs_input());
    let substituted =
        commands.windows(2).any(|it| it[0].runs_input() && matches!(it[0].end, Some('(' | '`')) && hides_code(&it[1]));
    let made_executable = commands.iter().any(|it| it.is(&["chmod"]) && it.has(&["+x", "a+x", "u+x", "755", "777"]));
    let netcat = |it: &Command| it.is(&["nc", "ncat", "netcat"]);
    let mut signs = Vec::new();
    if substituted
        || piped && commands.iter().any(hides_code)
        || made_executable && commands.iter().any(Command::fetches)
    {
        signs.push(Sign::RunsDownload);
    }
    if (line.contains("/dev/tcp/") || line.contains("/dev/udp/") || commands.iter().any(netcat))
        && line.contains("sh -i")
        || commands.iter().any(|it| netcat(it) && it.has(&["-e", "-c", "--exec", "--sh-exec"]))
        || commands.iter().any(|it| it.is(&["socat"]))
            && line.to_ascii_lowercase().contains("exec:")
            && line.contains("pty")
    {
        signs.push(Sign::RemoteShell);
    }
    signs.extend(commands.iter().find(|it| is_odd_place(it.program)).map(|it| Sign::OddPlace(it.program.to_owned())));
    signs
}

/// Homes are full of honest hidden directories.
pub(super) fn is_odd_place(path: &str) -> bool {
    let hidden = || path.split('/').any(|name| name.starts_with('.') && name != "." && name != "..");
    let temporary = is_within(paths::parent(path), &["/tmp", "/var/tmp", "/dev/shm", "/run/shm"]);
    path.starts_with('/') && (temporary || hidden() && !is_within(path, &["/home", "/root"]))
}
