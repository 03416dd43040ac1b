//! The trees that a Btrfs is made of, and the chunks that give their addresses a place on the device.

use crate::Device;
use crate::formats::fields::{index, little, narrow, part};
use crate::formats::{Trouble, damaged};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// An object, a kind of item, and a number whose meaning depends on the kind.
pub(super) type Key = (u64, u8, u64);
pub(super) type Visit<'a> = &'a mut dyn FnMut(Key, &[u8]) -> Result<(), Trouble>;

pub(super) const ALL: RangeInclusive<Key> = (0, 0, 0)..=(u64::MAX, u8::MAX, u64::MAX);
const CHUNK: u8 = 228;
/// All but zones, the second extent tree and the stripe tree.
const UNDERSTOOD: u64 = 0x1_0fff;
/// RAID 0, 10, 5 and 6.
const STRIPED: u64 = 0x1c8;
const HEADER_BYTES: usize = 101;
const MAX_LEVEL: u8 = 7;
const MAX_CACHED_BYTES: u64 = 16 << 20;

pub(super) struct Trees {
    pub(super) device: Device,
    pub(super) sector_bytes: u64,
    pub(super) roots: u64,
    /// Zero if nothing was synced since the last commit.
    pub(super) logs: u64,
    node_bytes: u64,
    has_crc32c: bool,
    /// By address: the length, and the place of a copy on this device.
    chunks: BTreeMap<u64, (u64, Option<u64>)>,
    nodes: RefCell<HashMap<u64, Rc<Node>>>,
}

struct Node {
    keys: Vec<Key>,
    level: u8,
    bytes: Vec<u8>,
}

pub(super) fn of_kind(object: u64, kind: u8) -> RangeInclusive<Key> {
    (object, kind, 0)..=(object, kind, u64::MAX)
}

pub(super) fn key_in(bytes: &[u8]) -> Key {
    (little(bytes, 0, 8), bytes.get(8).copied().unwrap_or(0), little(bytes, 9, 8))
}

pub(super) fn bad_tree() -> Trouble {
    damaged("one of its trees makes no sense")
}

impl Trees {
    pub(super) fn open(device: Device) -> Result<Self, Trouble> {
        let superblock = device.read(0x1_0000, 4096)?;
        let field = |at, width| little(&superblock, at, width);
        let mut trees = Self {
            device,
            sector_bytes: field(0x90, 4),
            roots: field(0x50, 8),
            logs: field(0x60, 8),
            node_bytes: field(0x94, 4),
            has_crc32c: field(0xc4, 2) == 0,
            chunks: BTreeMap::new(),
            nodes: RefCell::default(),
        };
        trees.check(&superblock)?;
        if field(0xbc, 8) & !UNDERSTOOD != 0 {
            return Err(Trouble::Unsupported(format!("the feature {:#x}", field(0xbc, 8) & !UNDERSTOOD)));
        } else if ![trees.sector_bytes, trees.node_bytes].iter().all(|bytes| (2048..=1 << 16).contains(bytes)) {
            return Err(damaged("its superblock makes no sense"));
        }
        let chunk = |item: &[u8]| {
            let mut stripes = item.get(48..).unwrap_or_default().chunks(32).take(index(little(item, 44, 2)));
            let own = stripes.find(|stripe| little(stripe, 0, 8) == field(0xc9, 8));
            let is_whole = little(item, 24, 8) & STRIPED == 0 || little(item, 44, 2) == 1;
            (little(item, 0, 8), own.filter(|_| is_whole).map(|stripe| little(stripe, 8, 8)))
        };
        // The superblock has the chunks that hold the tree of all chunks.
        let mut first = part(&superblock, 0x32b, index(field(0xa0, 4))).ok_or_else(bad_tree)?;
        while let Some(item) = first.get(17..) {
            trees.chunks.insert(key_in(first).2, chunk(item));
            first = item.get(48 + 32 * index(little(item, 44, 2))..).ok_or_else(bad_tree)?;
        }
        let mut all = BTreeMap::new();
        trees.visit(field(0x58, 8), of_kind(256, CHUNK), &mut |key, item| {
            all.insert(key.2, chunk(item));
            Ok(())
        })?;
        trees.chunks = all;
        Ok(trees)
    }

    pub(super) fn place_of(&self, address: u64, length: u64) -> Result<u64, Trouble> {
        let (start, &(size, place)) = self.chunks.range(..=address).next_back().ok_or_else(bad_tree)?;
        if (address - start).saturating_add(length) > size {
            return Err(bad_tree());
        }
        let place = place.ok_or_else(|| Trouble::Unsupported("data on another device".into()))?;
        Ok(place.saturating_add(address - start))
    }

    /// In order.
    pub(super) fn visit(&self, root: u64, range: RangeInclusive<Key>, visit: Visit) -> Result<(), Trouble> {
        self.descend(&*self.node(root)?, &range, *ALL.end(), visit)
    }

    pub(super) fn last(&self, root: u64, range: RangeInclusive<Key>) -> Result<Option<Vec<u8>>, Trouble> {
        let mut last = None;
        self.visit(root, range, &mut |_, item| {
            last = Some(item.to_vec());
            Ok(())
        })?;
        Ok(last)
    }

    /// A node's keys must lie between its parent's, so none is reached twice.
    fn descend(&self, node: &Node, range: &RangeInclusive<Key>, bound: Key, visit: Visit) -> Result<(), Trouble> {
        let first = match node.level {
            0 => node.keys.partition_point(|key| key < range.start()),
            _ => node.keys.partition_point(|key| key <= range.start()).saturating_sub(1),
        };
        let body = &node.bytes[HEADER_BYTES..];
        for (at, key) in node.keys.iter().enumerate().skip(first).take_while(|(_, key)| *key <= range.end()) {
            if node.level == 0 {
                let field = |within: usize| index(little(body, 25 * at + within, 4));
                visit(*key, part(body, field(17), field(21)).ok_or_else(bad_tree)?)?;
                continue;
            }
            let (child, bound) = (self.node(little(body, 33 * at + 17, 8))?, *node.keys.get(at + 1).unwrap_or(&bound));
            let is_current = little(&child.bytes, 0x50, 8) == little(body, 33 * at + 25, 8);
            if !is_current
                || child.level + 1 != node.level
                || child.keys.first() != Some(key)
                || child.keys.last() >= Some(&bound)
            {
                return Err(bad_tree());
            }
            self.descend(&child, range, bound, visit)?;
        }
        Ok(())
    }

    fn node(&self, address: u64) -> Result<Rc<Node>, Trouble> {
        let mut nodes = self.nodes.borrow_mut();
        if let Some(node) = nodes.get(&address) {
            return Ok(node.clone());
        }
        let bytes = self.device.read(self.place_of(address, self.node_bytes)?, self.node_bytes)?;
        self.check(&bytes)?;
        let (count, level) = (index(little(&bytes, 0x60, 4)), bytes[0x64]);
        let entries = bytes[HEADER_BYTES..].chunks_exact(if level == 0 { 25 } else { 33 });
        let keys: Vec<_> = entries.take(count).map(key_in).collect();
        if little(&bytes, 0x30, 8) != address || level > MAX_LEVEL || keys.len() < count || !keys.is_sorted_by(Key::lt)
        {
            return Err(bad_tree());
        }
        if nodes.len() as u64 * self.node_bytes >= MAX_CACHED_BYTES {
            nodes.retain(|_, node| node.level > 1);
        }
        Ok(nodes.entry(address).or_insert(Rc::new(Node { keys, level, bytes })).clone())
    }

    fn check(&self, block: &[u8]) -> Result<(), Trouble> {
        let is_whole = !self.has_crc32c || crc32c::crc32c(&block[32..]) == narrow(little(block, 0, 4));
        if is_whole { Ok(()) } else { Err(damaged("a block of its trees does not match its checksum")) }
    }
}
