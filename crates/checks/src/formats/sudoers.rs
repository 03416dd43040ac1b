//! `sudoers` with its includes and aliases.

use super::{first_word, words};
use crate::inquiry::{Inquiry, Place, Text};
use crate::paths;
use std::collections::{BTreeMap, BTreeSet};

/// sudo's own.
const DEPTH_LIMIT: usize = 128;
/// Lists and aliases multiply, so the bytes that they come to are counted, with so many more for each item.
const EXPANSION_LIMIT: usize = 32 << 20;
const ITEM: usize = 128;

const TAGS: &[&str] = &["EXEC", "FOLLOW", "INTERCEPT", "LOG_INPUT", "LOG_OUTPUT", "MAIL", "PASSWD", "SETENV"];

/// One user's or group's right to one command.
pub(crate) struct Grant<'a> {
    pub(crate) who: String,
    pub(crate) run_as: String,
    pub(crate) command: String,
    pub(crate) no_password: bool,
    pub(crate) place: Place<'a>,
}

impl Grant<'_> {
    /// Without its arguments, which may hold a secret.
    pub(crate) fn program(&self) -> &str {
        first_word(&self.command).0
    }

    pub(crate) fn in_words(&self) -> String {
        let program = if self.command == "ALL" { "any command" } else { self.program() };
        let password = if self.no_password { " without a password" } else { "" };
        format!("{} may run {program} as {}{password}", self.who, self.run_as)
    }
}

/// One option of a `Defaults` line.
pub(crate) struct Preset<'a> {
    /// As `Defaults:alice`.
    pub(crate) scope: String,
    /// As `env_keep+=LANG TZ`.
    pub(crate) option: String,
    pub(crate) place: Place<'a>,
}

#[derive(Default)]
pub(crate) struct Sudoers<'a> {
    pub(crate) grants: Vec<Grant<'a>>,
    pub(crate) presets: Vec<Preset<'a>>,
}

type Aliases = BTreeMap<String, Vec<String>>;

#[derive(Default)]
struct Parser<'a> {
    /// Their lists of users and their aliases are still to be expanded.
    written: Sudoers<'a>,
    users: Aliases,
    commands: Aliases,
    open: Vec<&'a str>,
    spent: usize,
}

impl<'a> Sudoers<'a> {
    pub(crate) fn read(inquiry: &mut Inquiry<'a>) -> Self {
        let mut parser = Parser::default();
        let file = ["/etc/sudoers", "/usr/etc/sudoers"].iter().find_map(|path| inquiry.system.find(path));
        if let Some(text) = file.and_then(|file| inquiry.read(file)) {
            parser.take(inquiry, &text);
        }
        let (mut grants, mut spent) = (Vec::new(), 0);
        for grant in &parser.written.grants {
            let commands = expanded(vec![&grant.command], &parser.commands, &mut spent);
            let users = expanded(split(&grant.who, b','), &parser.users, &mut spent);
            let each = |it: &&str| users.len() * (ITEM + it.len() + grant.run_as.len());
            spent += commands.iter().map(each).sum::<usize>() + commands.len() * users.concat().len();
            if spent > EXPANSION_LIMIT {
                inquiry.gap(too_many(grant.place));
                break;
            }
            for who in users {
                grants.extend(commands.iter().map(|command| Grant {
                    who: who.replace(['"', '\\'], ""),
                    run_as: grant.run_as.clone(),
                    command: (*command).to_owned(),
                    ..*grant
                }));
            }
        }
        Self { grants, presets: parser.written.presets }
    }

    /// Whether everyone must give the target's or root's password, and not their own.
    pub(crate) fn asks_for_targets_password(&self) -> bool {
        ["targetpw", "rootpw"].iter().any(|flag| {
            let mentions = || self.presets.iter().filter(|preset| preset.option.trim_start_matches('!') == *flag);
            mentions().any(|preset| preset.scope == "Defaults") && mentions().all(|preset| preset.option == *flag)
        })
    }
}

fn too_many(place: Place) -> String {
    format!("sudo's rules were read only up to {place}: there are too many")
}

/// What a list allows, with aliases replaced and exclusions left out.
fn expanded<'t>(mut pending: Vec<&'t str>, aliases: &'t Aliases, spent: &mut usize) -> Vec<&'t str> {
    let (mut seen, mut items) = (BTreeSet::new(), Vec::new());
    while let Some(written) = pending.pop().filter(|_| *spent <= EXPANSION_LIMIT) {
        *spent += ITEM + written.len();
        let item = written.trim_start_matches(['!', ' ']);
        let excluded = written[..written.len() - item.len()].matches('!').count() % 2 == 1;
        match aliases.get(item) {
            _ if excluded || !seen.insert(item) => {}
            Some(members) => pending.extend(members.iter().map(String::as_str)),
            None => items.push(item),
        }
    }
    items
}

impl<'a> Parser<'a> {
    fn take(&mut self, inquiry: &mut Inquiry<'a>, text: &Text<'a>) {
        self.open.push(text.path);
        for (place, line) in text.joined_lines() {
            let understood = match first_word(&line) {
                ("#include" | "@include", target) => self.include(inquiry, place, target, false),
                ("#includedir" | "@includedir", target) => self.include(inquiry, place, target, true),
                _ => self.line(place, uncommented(&line)),
            };
            if self.spent > EXPANSION_LIMIT {
                inquiry.gap(too_many(place));
                break;
            } else if understood.is_none() {
                inquiry.gap(format!("{place} was not understood as a rule, an alias, a default or an include"));
            }
        }
        self.open.pop();
    }

    fn include(&mut self, inquiry: &mut Inquiry<'a>, place: Place, target: &str, directory: bool) -> Option<()> {
        let mut target = paths::from(paths::parent(place.path), words(target)?.first()?);
        if target.contains("%h") {
            let name = inquiry.text("/etc/hostname")?.content;
            target = target.replace("%h", name.trim().split('.').next()?);
        }
        let mut names = vec![target.as_str()];
        if directory {
            names = inquiry.system.list(&target).iter().map(|entry| entry.path).collect();
            names.retain(|path| !path.ends_with('~') && !paths::name(path).contains('.'));
            names.sort_unstable();
        }
        let system = inquiry.system;
        for file in names.into_iter().filter_map(|path| system.find(path)) {
            if self.open.len() > DEPTH_LIMIT || self.open.contains(&file.path) {
                inquiry.gap(format!("{place} was not followed: the includes loop or nest too deeply"));
            } else if let Some(text) = inquiry.read(file) {
                self.take(inquiry, &text);
            }
        }
        Some(())
    }

    fn line(&mut self, place: Place<'a>, line: &str) -> Option<()> {
        let (head, rest) = first_list(line);
        match head {
            "" | "Host_Alias" | "Runas_Alias" => {}
            "User_Alias" => define(&mut self.users, rest)?,
            "Cmnd_Alias" | "Cmd_Alias" => define(&mut self.commands, &bare_commands(rest))?,
            _ if head
                .strip_prefix("Defaults")
                .is_some_and(|it| it.is_empty() || it.starts_with([':', '@', '>', '!'])) =>
            {
                for option in split(rest, b',') {
                    let option = match option.split_once('=') {
                        Some((name, value)) => format!("{}={}", name.replace(' ', ""), value.trim().trim_matches('"')),
                        None => option.replace(' ', ""),
                    };
                    self.written.presets.push(Preset { scope: crate::inquiry::plain(head), option, place });
                }
            }
            _ => self.rule(place, head, bare_commands(rest).split_once('=')?.1)?,
        }
        Some(())
    }

    /// Whom to run as and the tags hold for the commands that follow them, until the next list of hosts.
    fn rule(&mut self, place: Place<'a>, who: &str, mut rest: &str) -> Option<()> {
        let (mut run_as, mut no_password) = ("root", false);
        loop {
            rest = rest.trim_start();
            let end = separators(rest, b",:").next().unwrap_or(rest.len());
            let (item, colon) = (rest[..end].trim_end(), rest[end..].starts_with(':'));
            let option = first_word(item).0.split_once('=');
            self.spent += ITEM + end + who.len() + run_as.len();
            if self.spent > EXPANSION_LIMIT {
                return None;
            }
            if let Some(inner) = rest.strip_prefix('(') {
                (run_as, rest) = inner.split_once(')')?;
            } else if option.is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
            {
                rest = first_word(rest).1;
            } else if colon && TAGS.contains(&item.strip_prefix("NO").unwrap_or(item)) {
                no_password = item == "NOPASSWD" || no_password && item != "PASSWD";
                rest = &rest[end + 1..];
            } else if item.is_empty() {
                return None;
            } else {
                let (who, command) = (who.to_owned(), item.to_owned());
                self.written.grants.push(Grant { who, run_as: run_as.trim().to_owned(), command, no_password, place });
                let Some(next) = rest.get(end + 1..) else { return Some(()) };
                rest = next;
                if colon {
                    (run_as, no_password, rest) = ("root", false, rest.split_once('=')?.1);
                }
            }
        }
    }
}

fn define(aliases: &mut Aliases, definitions: &str) -> Option<()> {
    for definition in split(definitions, b':') {
        let (name, members) = definition.split_once('=')?;
        aliases.insert(name.trim().to_owned(), split(members, b',').into_iter().map(str::to_owned).collect());
    }
    Some(())
}

/// Without digests, whose colons separate nothing, or quotes, which in a command protect nothing.
fn bare_commands(text: &str) -> String {
    let mut text = text.replace("\\\"", "").replace('"', "");
    for name in ["sha224:", "sha256:", "sha384:", "sha512:"] {
        let mut pieces = text.split(name);
        let head = pieces.next();
        text = head.into_iter().chain(pieces.map(|piece| first_word(piece).1)).collect();
    }
    text
}

/// `#` and a number is a user's id.
fn uncommented(line: &str) -> &str {
    let visible = if line.starts_with("Defaults") { line.to_owned() } else { line.replace('"', "'") };
    let comment = separators(&visible, b"#").find(|at| !line[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    line[..comment.unwrap_or(line.len())].trim_end()
}

/// The list that a line starts with, which may have blanks around its commas, and the rest.
fn first_list(line: &str) -> (&str, &str) {
    let mut blanks = separators(line, b" \t").filter(|&at| !line[..at].ends_with([' ', '\t', ',', '!', ':']));
    let end = blanks.find(|&at| !line[at..].trim_start().starts_with(',')).unwrap_or(line.len());
    (&line[..end], line[end..].trim_start())
}

fn split(text: &str, separator: u8) -> Vec<&str> {
    let mut start = 0;
    let piece = |end| text[std::mem::replace(&mut start, end + 1)..end].trim();
    separators(text, &[separator]).chain([text.len()]).map(piece).collect()
}

/// Where these bytes are, but for those in quotes or after a backslash.
fn separators(text: &str, wanted: &[u8]) -> impl Iterator<Item = usize> {
    let (mut quoted, mut escaped) = (false, false);
    text.bytes().enumerate().filter_map(move |(at, byte)| {
        let literal = escaped;
        escaped = !literal && byte == b'\\';
        quoted ^= !literal && byte == b'"';
        (!literal && !quoted && wanted.contains(&byte)).then_some(at)
    })
}
