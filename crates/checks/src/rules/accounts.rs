//! The conditions on accounts.

use super::judge::Breach;
use super::language::Account;
use crate::formats::accounts::{Accounts, GROUP, PASSWD, User};
use std::collections::BTreeMap;

pub(super) fn breaches(accounts: &Accounts, fault: Account) -> Vec<Breach<'static>> {
    let breach = |name: &str, path, words: &str| Breach {
        subject: name.to_owned(),
        path: Some(path),
        detail: format!("{name} {words}"),
    };
    let each = |judge: &dyn Fn(&User) -> Option<Breach<'static>>| accounts.users.iter().filter_map(judge).collect();
    match fault {
        Account::SecondRoot => {
            each(&|it| (it.uid == 0 && it.name != "root").then(|| breach(&it.name, PASSWD, "has uid 0")))
        }
        Account::EmptyPassword => {
            each(&|it| it.password.is_empty().then(|| breach(&it.name, it.password_file, "has an empty password")))
        }
        Account::WeakHash => {
            each(&|it| Some(breach(&it.name, it.password_file, &format!("has one hashed with {}", it.weak_method()?))))
        }
        Account::HashInPasswd => each(&|it| {
            it.hash().filter(|_| it.password_file == PASSWD).map(|_| breach(&it.name, PASSWD, "has one there"))
        }),
        Account::DuplicateName => repeats(&accounts.users, |user| &user.name)
            .map(|(_, it)| breach(&it.name, PASSWD, "is listed twice"))
            .collect(),
        Account::DuplicateUid => repeats(&accounts.users, |user| user.uid)
            .filter(|(first, it)| it.uid != 0 && it.name != first.name)
            .map(|(first, it)| breach(&it.name, PASSWD, &format!("has the uid of {}", first.name)))
            .collect(),
        Account::DuplicateGroup => repeats(&accounts.groups, |group| &group.name)
            .chain(repeats(&accounts.groups, |group| group.gid))
            .map(|(first, it)| breach(&it.name, GROUP, &format!("has the name or gid of {}", first.name)))
            .collect(),
    }
}

/// Each item whose key an earlier one has, after the first that has it.
fn repeats<'t, T, K: Ord>(items: &'t [T], key: impl Fn(&'t T) -> K) -> impl Iterator<Item = (&'t T, &'t T)> {
    let mut firsts = BTreeMap::new();
    items.iter().filter_map(move |item| {
        let first = *firsts.entry(key(item)).or_insert(item);
        (!std::ptr::eq(first, item)).then_some((first, item))
    })
}
