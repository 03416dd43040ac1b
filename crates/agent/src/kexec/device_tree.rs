//! Editing a flattened device tree (Devicetree Specification, chapter 5).

const BEGIN_NODE: usize = 1;
const END_NODE: usize = 2;
const PROPERTY: usize = 3;
const END: usize = 9;

// Where the header gives each block's place and size.
const TOTAL_BYTES: usize = 4;
const STRUCTURE_AT: usize = 8;
const STRINGS_AT: usize = 12;
const STRINGS_BYTES: usize = 32;
const STRUCTURE_BYTES: usize = 36;

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    usize::try_from(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)).ok()
}

fn encode(word: usize) -> Option<[u8; 4]> {
    u32::try_from(word).ok().map(u32::to_be_bytes)
}

fn name(bytes: &[u8], at: usize) -> Option<&[u8]> {
    bytes.get(at..)?.split(|&byte| byte == 0).next()
}

/// The tree with these properties in `/chosen`, in place of any of the same names.
pub(super) fn with_chosen(tree: &[u8], properties: &[(&str, &[u8])]) -> Option<Vec<u8>> {
    let mut strings = tree.get(word(tree, STRINGS_AT)?..)?.get(..word(tree, STRINGS_BYTES)?)?.to_vec();
    let start = word(tree, STRUCTURE_AT)?;
    // The header and the list of reserved memory come first, and stay.
    let (mut edited, mut rest) = (tree.get(..start).filter(|head| head.len() >= 40)?.to_vec(), &tree[start..]);
    let (mut depth, mut in_chosen, mut has_chosen) = (0, false, false);
    loop {
        let kind = word(rest, 0)?;
        let length = match kind {
            BEGIN_NODE => 4 + name(rest, 4)?.len() + 1,
            PROPERTY => 12 + word(rest, 4)?,
            _ => 4,
        };
        let token;
        (token, rest) = rest.split_at_checked(length.next_multiple_of(4))?;
        if kind == PROPERTY && in_chosen {
            let name = name(&strings, word(token, 8)?)?;
            if properties.iter().any(|(new, _)| new.as_bytes() == name) {
                continue;
            }
        }
        edited.extend(token);
        match kind {
            BEGIN_NODE => {
                depth += 1;
                in_chosen = depth == 2 && name(token, 4)? == b"chosen";
                has_chosen |= in_chosen;
                for (name, value) in properties.iter().filter(|_| in_chosen) {
                    edited.extend([encode(PROPERTY)?, encode(value.len())?, encode(strings.len())?].as_flattened());
                    edited.extend(*value);
                    edited.resize(edited.len().next_multiple_of(4), 0);
                    strings.extend(name.bytes().chain([0]));
                }
            }
            END_NODE => depth -= 1,
            END => break,
            _ => {}
        }
    }
    let end = edited.len();
    let sizes = [(STRUCTURE_BYTES, end - start), (STRINGS_BYTES, strings.len()), (TOTAL_BYTES, end + strings.len())];
    for (at, value) in sizes.into_iter().chain([(STRINGS_AT, end)]) {
        edited[at..at + 4].copy_from_slice(&encode(value)?);
    }
    edited.extend(strings);
    has_chosen.then_some(edited)
}

#[cfg(test)]
mod tests {
    use super::with_chosen;

    /// A root that holds only `/chosen`, with these words for its properties.
    fn tree(properties: &[u32], strings: &[u8]) -> Vec<u8> {
        let structure =
            [&[1, 0, 1, u32::from_be_bytes(*b"chos"), u32::from_be_bytes(*b"en\0\0")], properties, &[2, 2, 9]].concat();
        let [size, strings_size] = [structure.len() * 4, strings.len()].map(|size| u32::try_from(size).unwrap());
        let head =
            [0xd00d_feed, 56 + size + strings_size, 56, 56 + size, 40, 17, 16, 0, strings_size, size, 0, 0, 0, 0];
        head.iter().chain(&structure).flat_map(|word| word.to_be_bytes()).chain(strings.iter().copied()).collect()
    }

    #[test]
    fn replaces_one_property_and_keeps_the_other() {
        let before = tree(&[3, 4, 0, 11, 3, 4, 2, 22], b"a\0b\0");
        let after = tree(&[3, 5, 4, 0x0101_0101, 0x0100_0000, 3, 4, 2, 22], b"a\0b\0a\0");
        assert_eq!(with_chosen(&before, &[("a", &[1; 5])]), Some(after));
        assert!((0..before.len()).all(|length| with_chosen(&before[..length], &[]).is_none()));
    }
}
