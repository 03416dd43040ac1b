//! Entries of the Boot Loader Specification, which systemd-boot reads, and GRUB on the Red Hat family.

use crate::image::Entry;
use crate::reader::Failure;
use crate::shelf::{Shelf, Spot};
use crate::text::{compare_versions, matches_glob};
use rackshare_filesystems::Fault;

pub(crate) const DIRECTORIES: [&str; 2] = ["/loader/entries", "/boot/loader/entries"];
const MAX_ENTRIES: usize = 256;

#[derive(Clone)]
pub(crate) struct Snippet {
    /// Its file's name, less `.conf`.
    pub(crate) id: String,
    volume: usize,
    text: String,
}

fn values<'t>(text: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    let pairs = text.lines().filter_map(|line| line.trim().split_once([' ', '\t']));
    pairs.filter(move |(found, _)| *found == key).map(|(_, value)| value.trim())
}

impl Snippet {
    pub(crate) fn value(&self, key: &'static str) -> &str {
        values(&self.text, key).last().unwrap_or_default()
    }

    /// `expand` fills in GRUB's variables.
    pub(crate) fn entry(&self, expand: impl Fn(&str) -> String) -> Entry {
        let joined = |key| expand(&values(&self.text, key).collect::<Vec<_>>().join(" "));
        Entry {
            kernel: (self.volume, expand(self.value("linux"))),
            initrds: joined("initrd").split_whitespace().map(|path| (self.volume, path.to_owned())).collect(),
            command_line: joined("options").replace('\t', " ").trim().to_owned(),
        }
    }
}

/// Those in the first of the directories that exists, newest first.
pub(crate) fn snippets(shelf: &Shelf, volume: usize, directories: &[&str]) -> Result<Vec<Snippet>, Fault> {
    let mut snippets = Vec::new();
    for directory in directories {
        let Some(tree) = shelf.tree_with(volume, directory)? else { continue };
        let names = tree.list(directory)?;
        if names.len() > MAX_ENTRIES {
            return Err(Fault::unsupported(directory, format!("more than {MAX_ENTRIES} entries")));
        }
        for name in names {
            if let Some(id) = name.strip_suffix(".conf")
                && let Some(file) = Spot::at(tree, &format!("{directory}/{name}"))?
            {
                snippets.push(Snippet { id: id.to_owned(), volume, text: file.text()? });
            }
        }
        break;
    }
    snippets.retain(|snippet| !snippet.value("linux").is_empty());
    // An image's first entry may carry the machine id of its builder, so the file's name counts last.
    snippets.sort_by(|a, b| {
        compare_versions(b.value("version"), a.value("version")).then_with(|| compare_versions(&b.id, &a.id))
    });
    Ok(snippets)
}

/// As systemd-boot chooses, but for what it keeps in the firmware's variables.
pub(crate) fn default_entry(shelf: &Shelf, volume: usize) -> Result<Option<Entry>, Failure> {
    let snippets = snippets(shelf, volume, &DIRECTORIES)?;
    let Some(newest) = snippets.first() else { return Ok(None) };
    let config = shelf.esps().into_iter().find_map(|esp| shelf.file(esp, "/loader/loader.conf").transpose());
    let config = config.map(|file| file?.text()).transpose()?.unwrap_or_default();
    let pattern = values(&config, "default").last().unwrap_or_default().trim_end_matches(".conf");
    let chosen = snippets.iter().find(|snippet| matches_glob(pattern, &snippet.id)).unwrap_or(newest);
    // With variables that only GRUB could fill in, the entry may not say where the root is.
    let entry =
        chosen.entry(|text| text.split(' ').filter(|word| !word.starts_with('$')).collect::<Vec<_>>().join(" "));
    Ok((!entry.command_line.is_empty() || !chosen.value("options").contains('$')).then_some(entry))
}
