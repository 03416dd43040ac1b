//! The commands that bear on which kernel starts. All others do nothing, and succeed.

use super::{Action, Exit, Grub, Item};
use crate::bls;
use crate::image::Entry;
use crate::shelf::Spot;
use rackshare_filesystems::Fault;
use std::collections::HashMap;

/// These choose an entry for one boot, and GRUB then clears them. Nothing is written here, so they would last for ever.
const FOR_ONE_BOOT: [&str; 4] = ["next_entry", "prev_entry", "prev_saved_entry", "initrdfail"];

/// Options, by name, and the other words. Those in `with_value` take the next word.
pub(super) fn options<'w>(words: &'w [String], with_value: &[&str]) -> (HashMap<&'w str, &'w str>, Vec<&'w str>) {
    let (mut options, mut others) = (HashMap::new(), Vec::new());
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            others.push(word);
        } else if let Some((name, value)) = word.split_once('=') {
            options.insert(name, value);
        } else {
            options
                .insert(word, words.next_if(|next| with_value.contains(&word) && !next.starts_with('-')).unwrap_or(""));
        }
    }
    (options, others)
}

impl Grub<'_> {
    pub(super) fn command(&mut self, words: &[String]) -> Result<bool, Exit> {
        let Some((name, rest)) = words.split_first() else { return Ok(true) };
        let first = rest.first().map_or("", String::as_str);
        match name.as_str() {
            "set" => first.split_once('=').into_iter().for_each(|(name, value)| self.set(name, value)),
            "unset" => drop(self.variables.remove(first)),
            "[" | "test" => return Ok(self.test(rest.strip_suffix(&["]".to_owned()]).unwrap_or(rest))?),
            "!" => return self.command(rest).map(|succeeded| !succeeded),
            // No key is held, and no pattern is matched.
            "false" | "keystatus" | "regexp" => return Ok(false),
            "return" => return Err(Exit::Return(matches!(first, "" | "0"))),
            "boot" => return Err(Exit::Boot),
            "load_env" => return Ok(self.load_env(rest)?),
            "search" => return Ok(self.search_by_options(rest)?),
            "search.fs_uuid" | "search.fs_label" | "search.file" => {
                return Ok(self.search(&name["search.".len()..], first, rest.get(1).map_or("root", String::as_str))?);
            }
            "source" | "." | "configfile" | "normal" => {
                let path = if first.is_empty() { format!("{}/grub.cfg", self.get("prefix")) } else { first.to_owned() };
                let Some(file) = self.file(&path)? else { return Ok(false) };
                if matches!(name.as_str(), "source" | ".") {
                    return self.source(&file);
                }
                let (home, menu) = (self.home, std::mem::take(&mut self.menu));
                self.run_menu(self.locate(&path).0, &file)?;
                (self.home, self.menu) = (home, menu);
            }
            "blscfg" => self.add_snippets()?,
            "linux" | "linux16" | "linuxefi" => {
                let quoted = |word: &String| if word.contains(' ') { format!("\"{word}\"") } else { word.clone() };
                let command_line = rest.iter().skip(1).map(quoted).collect::<Vec<_>>().join(" ");
                self.loaded = Some(Entry { kernel: self.locate(first), initrds: Vec::new(), command_line });
            }
            "initrd" | "initrd16" | "initrdefi" => {
                let initrds = rest.iter().map(|path| self.locate(path)).collect();
                self.loaded = self.loaded.take().map(|entry| Entry { initrds, ..entry });
            }
            "chainloader" | "multiboot" | "multiboot2" | "kfreebsd" | "xen_hypervisor" => {
                return Err(Fault::unsupported("GRUB's default entry", format!("the command {name}")).into());
            }
            _ => match (name.split_once('='), self.functions.get(name).cloned()) {
                (Some((name, value)), _) => self.set(name, value),
                (None, Some(body)) => {
                    let outer = std::mem::replace(&mut self.arguments, words.to_vec());
                    let outcome = self.run(&body);
                    self.arguments = outer;
                    return if let Err(Exit::Return(succeeded)) = outcome { Ok(succeeded) } else { outcome };
                }
                (None, None) => {}
            },
        }
        Ok(true)
    }

    /// The volume and path of `(hd0,gpt2)/vmlinuz`, or of `/vmlinuz` on `$root`.
    fn locate(&self, path: &str) -> (usize, String) {
        let named = path.strip_prefix('(').and_then(|path| path.split_once(')'));
        let (device, path) = named.unwrap_or((self.get("root"), path));
        (self.volume(device).unwrap_or(self.home), path.to_owned())
    }

    fn volume(&self, device: &str) -> Option<usize> {
        let device = device.trim_matches(['(', ')']);
        let name = match (device.strip_prefix("lvm/"), device.split_once(',')) {
            (Some(logical), _) => format!("/dev/mapper/{logical}"),
            (_, Some((_, partition))) => format!("/dev/sda{}", partition.trim_start_matches(char::is_alphabetic)),
            _ => return device.parse().ok().filter(|&index| index < self.shelf.disk.volumes.len()),
        };
        self.shelf.disk.volumes.iter().position(|volume| volume.answers_to(&name))
    }

    fn file(&self, path: &str) -> Result<Option<Spot>, Fault> {
        let (volume, path) = self.locate(path);
        self.shelf.file(volume, &path)
    }

    fn search_by_options(&mut self, words: &[String]) -> Result<bool, Fault> {
        let (options, mut others) = options(words, &["--set", "-s", "--hint", "-h"]);
        let has = |names: [&str; 2]| names.iter().find_map(|name| options.get(name).copied());
        let Some(mut variable) = has(["--set", "-s"]) else { return Ok(true) };
        // In `--set KEY`, the variable is left out.
        if others.is_empty() {
            others.push(std::mem::take(&mut variable));
        }
        let by = match (has(["--fs-uuid", "-u"]), has(["--label", "-l"])) {
            (Some(_), _) => "fs_uuid",
            (_, Some(_)) => "fs_label",
            _ => "file",
        };
        self.search(by, others[0], if variable.is_empty() { "root" } else { variable })
    }

    fn search(&mut self, by: &str, key: &str, variable: &str) -> Result<bool, Fault> {
        for (index, volume) in self.shelf.disk.volumes.iter().enumerate() {
            let found = match by {
                "fs_uuid" => volume.answers_to(&format!("UUID={key}")),
                "fs_label" => volume.answers_to(&format!("LABEL={key}")),
                _ => self.shelf.file(index, key)?.is_some(),
            };
            if found {
                self.set(variable, &index.to_string());
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn load_env(&mut self, words: &[String]) -> Result<bool, Fault> {
        let (options, only) = options(words, &["-f", "--file"]);
        let named = options.get("-f").or(options.get("--file")).map(|path| (*path).to_owned());
        let path = named.unwrap_or_else(|| format!("{}/grubenv", self.get("prefix")));
        let Some(file) = self.file(&path)? else { return Ok(false) };
        for (name, value) in file.text()?.lines().filter_map(|line| line.split_once('=')) {
            if !name.starts_with('#') && !FOR_ONE_BOOT.contains(&name) && (only.is_empty() || only.contains(&name)) {
                self.set(name, &value.replace("\\\\", "\\"));
            }
        }
        Ok(true)
    }

    fn add_snippets(&mut self) -> Result<(), Fault> {
        let own = self.get("blsdir").to_owned();
        let directories = if own.is_empty() { &bls::DIRECTORIES[..] } else { &[own.as_str()] };
        let volumes = [self.volume(self.get("root")), self.volume(self.get("boot")), Some(self.home)];
        for volume in volumes.into_iter().flatten() {
            let snippets = bls::snippets(self.shelf, volume, directories)?;
            if !snippets.is_empty() {
                self.menu.extend(snippets.into_iter().map(|snippet| Item {
                    title: snippet.value("title").to_owned(),
                    id: snippet.id.clone(),
                    action: Action::Snippet(snippet),
                }));
                break;
            }
        }
        Ok(())
    }

    fn test(&self, words: &[String]) -> Result<bool, Fault> {
        let mut any = false;
        for alternative in words.split(|word| word == "-o") {
            let mut all = true;
            for term in alternative.split(|word| word == "-a") {
                all &= self.term(&term.iter().map(String::as_str).collect::<Vec<_>>())?;
            }
            any |= all;
        }
        Ok(any)
    }

    fn term(&self, words: &[&str]) -> Result<bool, Fault> {
        let number = |text: &str| text.parse::<i64>().unwrap_or(0);
        let is_directory = |path| {
            let (volume, path) = self.locate(path);
            self.shelf.tree_with(volume, &path).map(|tree| tree.is_some())
        };
        Ok(match *words {
            [a, "=" | "==", b] => a == b,
            [a, "!=", b] => a != b,
            [a, "-eq", b] => number(a) == number(b),
            [a, "-ne", b] => number(a) != number(b),
            [a, "-lt", b] | [b, "-gt", a] => number(a) < number(b),
            [a, "-le", b] | [b, "-ge", a] => number(a) <= number(b),
            ["!", ref rest @ ..] => !self.term(rest)?,
            ["-f" | "-s", path] => self.file(path)?.is_some(),
            ["-d", path] => is_directory(path)?,
            ["-e", path] => self.file(path)?.is_some() || is_directory(path)?,
            ["-z", text] => text.is_empty(),
            ["-n", text] | [text] => !text.is_empty(),
            _ => false,
        })
    }
}
