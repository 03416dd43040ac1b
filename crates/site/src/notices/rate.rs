//! How much e-mail a project can cause. It is counted by project, so one cannot use up another's share of an address.

use rackshare_core::ProjectId;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(3600);
pub(super) const TO_ONE_ADDRESS: usize = 30;
pub(super) const IN_ALL: usize = 200;

#[derive(Clone, PartialEq)]
pub(super) struct Sent {
    at: Instant,
    project: ProjectId,
    mailbox: String,
}

/// The last hour's messages.
#[derive(Default)]
pub(super) struct Rate(Vec<Sent>);

/// The same for the spellings that commonly reach one person.
fn mailbox(address: &str) -> String {
    let (local, domain) = address.split_once('@').unwrap_or((address, ""));
    format!("{}@{domain}", local.split('+').next().unwrap_or_default().replace('.', "")).to_lowercase()
}

impl Rate {
    /// Counts a message, or says how long it has to wait.
    pub(super) fn take(&mut self, project: ProjectId, address: &str, now: Instant) -> Result<Sent, Duration> {
        self.0.retain(|sent| sent.at + WINDOW > now);
        let new = Sent { at: now, project, mailbox: mailbox(address) };
        let own = || self.0.iter().rev().filter(|sent| sent.project == project);
        let to_address = own().filter(|sent| sent.mailbox == new.mailbox).nth(TO_ONE_ADDRESS - 1);
        if let Some(in_the_way) = to_address.or_else(|| own().nth(IN_ALL - 1)) {
            return Err(in_the_way.at + WINDOW - now);
        }
        self.0.push(new.clone());
        Ok(new)
    }

    /// For a message that the mail server did not take.
    pub(super) fn give_back(&mut self, unsent: &Sent) {
        if let Some(place) = self.0.iter().position(|sent| sent == unsent) {
            self.0.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_project_has_a_share_of_an_address_and_one_in_all() {
        let [one, other] = [1, 2].map(|id| ProjectId(uuid::Uuid::from_u128(id)));
        let (mut rate, now) = (Rate::default(), Instant::now());
        let sent: Vec<_> = (0..40).flat_map(|n| rate.take(one, &format!("A.b+{n}@example.org"), now)).collect();
        assert_eq!(sent.len(), TO_ONE_ADDRESS);
        assert_eq!(rate.take(one, "ab@EXAMPLE.org", now + WINDOW / 4).err(), Some(WINDOW * 3 / 4));
        assert!(rate.take(other, "ab@example.org", now).is_ok());
        rate.give_back(&sent[0]);
        assert!(rate.take(one, "ab@example.org", now).is_ok());
        let more = (0..300).flat_map(|n| rate.take(one, &format!("u{n}@example.org"), now)).count();
        assert_eq!(more, IN_ALL - TO_ONE_ADDRESS);
        assert!(rate.take(one, "ab@example.org", now + WINDOW).is_ok());
    }
}
