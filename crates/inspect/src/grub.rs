//! Runs a `grub.cfg` as far as its choice of a kernel, with nobody at the keyboard.

mod commands;
mod syntax;

use crate::bls::Snippet;
use crate::image::Entry;
use crate::reader::Failure;
use crate::shelf::{Shelf, Spot};
use rackshare_filesystems::Fault;
use std::collections::HashMap;
use syntax::{Block, Piece, Statement, Word};

const MAX_STEPS: u32 = 100_000;
const MAX_DEPTH: u32 = 64;
const MAX_WORD_BYTES: usize = 64 << 10;

/// The volumes and files where GRUB may start. Those on an ESP come first: they say which system is meant.
pub(crate) fn configs(shelf: &Shelf) -> Result<Vec<(usize, Spot)>, Fault> {
    let mut paths = Vec::new();
    for esp in shelf.esps() {
        let Some(tree) = shelf.tree_with(esp, "/EFI")? else { continue };
        paths.extend(tree.list("/EFI")?.iter().map(|vendor| (esp, format!("/EFI/{vendor}/grub.cfg"))));
    }
    for volume in shelf.volumes() {
        paths.extend(["/boot/grub", "/boot/grub2", "/grub", "/grub2"].map(|at| (volume, format!("{at}/grub.cfg"))));
    }
    let found = paths.iter().map(|(volume, path)| Ok(shelf.file(*volume, path)?.map(|file| (*volume, file))));
    found.filter_map(Result::transpose).collect()
}

/// None if the script starts no Linux kernel.
pub(crate) fn default_entry(shelf: &Shelf, volume: usize, config: &Spot) -> Result<Option<Entry>, Failure> {
    let mut grub = Grub {
        shelf,
        home: volume,
        variables: HashMap::new(),
        functions: HashMap::new(),
        arguments: Vec::new(),
        menu: Vec::new(),
        loaded: None,
        steps: 0,
        depth: 0,
    };
    let prefix = format!("({volume}){}", config.directory());
    grub.set("root", &volume.to_string());
    grub.set("grub_platform", "efi");
    for name in ["prefix", "cmdpath", "fw_path"] {
        grub.set(name, &prefix);
    }
    match grub.run_menu(volume, config) {
        Ok(()) | Err(Exit::Boot | Exit::Return(_)) => Ok(grub.loaded),
        Err(Exit::Fault(fault)) => Err(fault.into()),
    }
}

struct Grub<'s> {
    shelf: &'s Shelf<'s>,
    /// The volume of the script that is running. In a variable, a volume is its index.
    home: usize,
    variables: HashMap<String, String>,
    functions: HashMap<String, Block>,
    /// `$1` and so on.
    arguments: Vec<String>,
    menu: Vec<Item>,
    loaded: Option<Entry>,
    steps: u32,
    depth: u32,
}

struct Item {
    title: String,
    id: String,
    action: Action,
}

enum Action {
    Entry(Block),
    Submenu(Block),
    Snippet(Snippet),
}

/// Why a script ends early.
enum Exit {
    Boot,
    Return(bool),
    Fault(Fault),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

fn endless() -> Exit {
    Fault::damaged("grub.cfg", "it runs without end").into()
}

impl Grub<'_> {
    fn get(&self, name: &str) -> &str {
        match name.parse::<usize>() {
            Ok(position) => self.arguments.get(position).map_or("", String::as_str),
            // Scripts ask these whether GRUB is recent.
            Err(_) if name.starts_with("feature_") => "y",
            Err(_) => self.variables.get(name).map_or("", String::as_str),
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    fn source(&mut self, file: &Spot) -> Result<bool, Exit> {
        self.run(&syntax::parse(&file.text()?).map_err(|flaw| Fault::damaged(&file.path, flaw))?)
    }

    /// Runs a script, and then the default entry of the menu that it makes.
    fn run_menu(&mut self, volume: usize, config: &Spot) -> Result<(), Exit> {
        self.home = volume;
        self.menu.clear();
        self.set("config_directory", &format!("({volume}){}", config.directory()));
        self.source(config)?;
        // Ubuntu's cloud images first try without an initramfs, and use it once that has failed.
        self.set("initrdfail", "1");
        let default = self.get("default").to_owned();
        let mut choices = default.split('>');
        while !self.menu.is_empty() {
            let (mut menu, choice) = (std::mem::take(&mut self.menu), choices.next().unwrap_or_default());
            let by_number = choice.parse().ok().filter(|&index| index < menu.len());
            let by_name =
                || menu.iter().position(|item| !choice.is_empty() && (item.id == choice || item.title == choice));
            let index = by_number.or_else(by_name).unwrap_or(0);
            match menu.swap_remove(index).action {
                Action::Submenu(body) => drop(self.run(&body)?),
                Action::Entry(body) => return self.run(&body).and(Err(Exit::Boot)),
                Action::Snippet(snippet) => {
                    self.loaded = Some(snippet.entry(|text| self.fill_in(text)));
                    return Err(Exit::Boot);
                }
            }
        }
        Ok(())
    }

    /// Whether the last command succeeded.
    fn run(&mut self, block: &[Statement]) -> Result<bool, Exit> {
        self.steps += 1;
        if self.depth == MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(endless());
        }
        self.depth += 1;
        let outcome = block.iter().try_fold(true, |_, statement| {
            let succeeded = self.step(statement)?;
            self.set("?", if succeeded { "0" } else { "1" });
            Ok(succeeded)
        });
        self.depth -= 1;
        outcome
    }

    fn step(&mut self, statement: &Statement) -> Result<bool, Exit> {
        match statement {
            Statement::Command(words) => return self.command(&self.expand(words)?),
            Statement::Braced(words, body) => self.define(&self.expand(words)?, body.clone()),
            Statement::If(branches) => {
                for (condition, body) in branches {
                    if self.run(condition)? {
                        return self.run(body);
                    }
                }
            }
            Statement::For { variable, values, body } => {
                for value in self.expand(values)? {
                    self.set(variable, &value);
                    self.run(body)?;
                }
            }
            Statement::While { condition, wanted, body } => {
                while self.run(condition)? == *wanted {
                    self.run(body)?;
                }
            }
        }
        Ok(true)
    }

    fn define(&mut self, words: &[String], body: Block) {
        let Some((kind, words)) = words.split_first() else { return };
        let (options, names) = commands::options(words, &["--class", "--users", "--hotkey", "--id"]);
        let title = names.first().copied().unwrap_or_default().to_owned();
        let id = options.get("--id").copied().unwrap_or_default().to_owned();
        match kind.as_str() {
            "function" => drop(self.functions.insert(title, body)),
            "menuentry" => self.menu.push(Item { title, id, action: Action::Entry(body) }),
            "submenu" => self.menu.push(Item { title, id, action: Action::Submenu(body) }),
            _ => {}
        }
    }

    /// A variable outside quotes is split at its spaces, and is no word at all when empty.
    fn expand(&self, words: &[Word]) -> Result<Vec<String>, Exit> {
        let mut expanded = Vec::new();
        for word in words {
            let mut current: Option<String> = None;
            for piece in word {
                match piece {
                    Piece::Bare(text) | Piece::Quoted(text) => current.get_or_insert_default().push_str(text),
                    Piece::Variable { name, quoted: true } => current.get_or_insert_default().push_str(self.get(name)),
                    Piece::Variable { name, quoted: false } => {
                        for c in self.get(name).chars() {
                            if c.is_ascii_whitespace() {
                                expanded.extend(current.take());
                            } else {
                                current.get_or_insert_default().push(c);
                            }
                        }
                    }
                }
                if current.as_ref().is_some_and(|text| text.len() > MAX_WORD_BYTES) {
                    return Err(
                        Fault::TooLarge { what: "a word in grub.cfg".into(), limit: MAX_WORD_BYTES as u64 }.into()
                    );
                }
            }
            expanded.extend(current);
        }
        Ok(expanded)
    }

    /// The variables in a line of a BLS entry.
    fn fill_in(&self, text: &str) -> String {
        let (mut chars, mut filled) = (text.chars().peekable(), String::new());
        while let Some(c) = chars.next() {
            match (c == '$').then(|| syntax::variable(&mut chars, true)) {
                Some(Piece::Variable { name, .. }) => filled += self.get(&name),
                _ => filled.push(c),
            }
        }
        filled
    }
}
