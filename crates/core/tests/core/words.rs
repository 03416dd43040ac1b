use crate::{check, seeded};
use proptest::prelude::*;
use rackshare_core::{Mac, Name, PortName, Vlan, VlanPool};

#[test]
fn names_are_safe_in_a_command_and_a_path() {
    for good in ["n1", "9", "ada+lab@example.org", "A_b-c.d", &"x".repeat(100)] {
        check(good, Name::parse(good), Ok(good));
    }
    for bad in ["", "-x", ".", "..", "a b", "a/b", "a:b", "a~b", "a\n", "a\0", "a'", "é", &"x".repeat(101)] {
        check(bad, Name::parse(bad), Err("cannot be a name"));
    }
    check("", PortName::parse("Ethernet1/1/1:2"), Ok("Ethernet1/1/1:2"));
    for bad in ["", "--", "/1", "1 2", "1,2", "1;2", "a=b"] {
        check(bad, PortName::parse(bad), Err("cannot be a port name"));
    }
}

#[test]
fn a_mac_address_has_one_spelling() {
    for text in ["02:00:00:00:ab:0a", "02-00-00-00-AB-0A", "0200.0000.ab0a", "02000000AB0a"] {
        check(text, Mac::parse(text), Ok("02:00:00:00:ab:0a"));
    }
    for text in ["", "02:00:00:00:00", "02:00:00:00:00:0a:0b", "2:0:0:0:0:a", "+2:00:00:00:00:0a", "02:00:00:00:00:é"]
    {
        check(text, Mac::parse(text), Err("not a MAC address"));
    }
    for text in ["00:00:00:00:00:00", "01:00:5e:00:00:01", "ff:ff:ff:ff:ff:ff"] {
        check(text, Mac::parse(text), Err("null or multicast"));
    }
}

#[test]
fn a_vlan_pool_is_sorted_and_merged() {
    for (text, expected) in [
        ("100-199,300", Ok("100-199,300")),
        ("300, 100 - 199", Ok("100-199,300")),
        ("100-199,150-160,200,202", Ok("100-200,202")),
        ("2-4094,4094", Ok("2-4094")),
        ("1-10", Err("VLAN 1 cannot be used")),
        ("100-4095", Err("VLAN 4095 cannot be used")),
        ("200-100", Err("not a range")),
        ("100-65536", Err("not a range")),
        ("100,", Err("not a range")),
        ("", Err("not a range")),
    ] {
        check(text, VlanPool::parse(text), expected);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pool_holds_just_what_it_was_given(ranges in prop::collection::vec((2..40u16, 0..6u16), 1..6)) {
        let text: Vec<_> = ranges.iter().map(|(first, more)| format!("{first}-{}", first + more)).collect();
        let pool = VlanPool::parse(&text.join(",")).unwrap();
        for id in 0..50 {
            prop_assert_eq!(pool.contains(Vlan(id)), ranges.iter().any(|&(first, more)| (first..=first + more).contains(&id)));
        }
        prop_assert_eq!(VlanPool::parse(&pool.to_string()), Ok(pool));
    }
}
