//! Accounts and what moves between them. Every movement is two entries, so the ledger sums to zero.

use crate::model::{Account, Allowance, Contract, Entry, EntryKind, Role};
use crate::refusal::{Result, refuse};
use crate::request::{CreditGrant, NewAllowance, Transfer};
use crate::{Actor, Credits, ProjectId, State, Txn};

fn checked_note(note: Option<&str>) -> Result<&str> {
    let note = note.unwrap_or_default();
    if note.len() > 200 || note.contains(char::is_control) {
        refuse!(Invalid, "a note is one line of at most 200 bytes");
    }
    Ok(note)
}

impl State {
    pub fn balance(&self, project: ProjectId) -> Credits {
        self.accounts.get(project).map_or(Credits::ZERO, |account| account.balance)
    }

    /// The part of its balance that bookings and bids may still come to.
    pub fn held(&self, project: ProjectId) -> Credits {
        Credits(self.index.exchange.holds.get(&project).map_or(0, |held| (*held).try_into().unwrap_or(i64::MAX)))
    }

    pub fn available(&self, project: ProjectId) -> Credits {
        self.balance(project) - self.held(project)
    }

    /// After `needed` was held.
    pub(crate) fn require_funds(&self, project: ProjectId, needed: Credits) -> Result<()> {
        match self.available(project) {
            left if left < Credits::ZERO => Err(self.too_poor(project, needed, (left + needed).max(Credits::ZERO))),
            _ => Ok(()),
        }
    }

    /// Before `needed` is held or moved.
    pub(super) fn require_available(&self, project: ProjectId, needed: Credits) -> Result<()> {
        match self.available(project) {
            available if available < needed => Err(self.too_poor(project, needed, available)),
            _ => Ok(()),
        }
    }

    fn too_poor(&self, project: ProjectId, needed: Credits, available: Credits) -> crate::Refusal {
        let name = self.project_name(project);
        let message = match needed > Credits::MOST {
            true => "that takes more credits than a site can have; ask for less".into(),
            false => format!(
                "that takes {needed} credits, and {name} has {available} available; ask for less, or ask an operator for a grant"
            ),
        };
        crate::Refusal::new(crate::Ground::Conflict, message)
    }

    /// The project whose account the caller means.
    pub fn account_of(&self, actor: &Actor) -> Result<ProjectId> {
        Ok(self.home(actor, None, Role::Viewer)?.id)
    }

    /// How much more can be granted.
    fn unissued(&self) -> Credits {
        Credits::MOST + self.balance(ProjectId::ISSUER)
    }
}

impl Txn<'_> {
    fn edit_account(&mut self, id: ProjectId, change: impl FnOnce(&mut Account)) -> Credits {
        let blank = Account { id, balance: Credits::ZERO, allowance: None };
        let mut account = self.accounts.get(id).map_or(blank, |account| Account::clone(account));
        change(&mut account);
        self.put(account).balance
    }

    /// The only way that a balance changes. `describe` completes each side's entry.
    fn move_credits(
        &mut self,
        [from, to]: [ProjectId; 2],
        amount: Credits,
        kind: EntryKind,
        describe: impl Fn(&mut Entry),
    ) {
        if amount == Credits::ZERO {
            return;
        }
        for (account, other, amount) in [(from, to, -amount), (to, from, amount)] {
            let name = |project| self.projects.get(project).map(|project| project.name.to_string());
            let mut entry = Entry {
                at: self.this_second(),
                account,
                project: name(account).unwrap_or_else(|| "(issuer)".into()),
                kind,
                amount,
                other: name(other),
                balance: self.edit_account(account, |account| account.balance += amount),
                contract: None,
                subject: None,
                note: String::new(),
            };
            describe(&mut entry);
            self.entries.push(entry);
        }
    }

    pub(super) fn pay(&mut self, contract: &Contract, kind: EntryKind, amount: Credits) {
        let names = &contract.names;
        self.move_credits([contract.buyer, contract.seller], amount, kind, |entry| {
            let is_buyers = entry.account == contract.buyer;
            entry.contract = Some(contract.id);
            entry.subject = Some(if is_buyers { &names.lease } else { &names.offer }.clone());
            entry.other.take_if(|_| !is_buyers && !names.buyer_is_known);
        });
    }

    /// As much of `amount` as the site's limit leaves.
    pub(super) fn issue(&mut self, project: ProjectId, amount: Credits, kind: EntryKind, note: &str) {
        let amount = amount.min(self.unissued());
        self.move_credits([ProjectId::ISSUER, project], amount, kind, |entry| entry.note = note.into());
    }

    pub fn grant_credits(&mut self, actor: &Actor, project: &str, request: &CreditGrant) -> Result<ProjectId> {
        actor.require_operator()?;
        let (project, note) = (self.projects.find(project)?, checked_note(request.note.as_deref())?);
        let amount = request.amount.max(-request.amount).checked_amount()?;
        if request.amount < Credits::ZERO {
            let available = self.available(project.id);
            if available < amount {
                refuse!(Conflict, "{} has only {available} credits that are not held; take back less", project.name);
            }
            self.move_credits([project.id, ProjectId::ISSUER], amount, EntryKind::Revocation, |entry| {
                entry.note = note.into()
            });
            self.log(Some(project.id), "credit.revoke", &project.name, amount);
        } else {
            if self.unissued() < amount {
                refuse!(
                    Conflict,
                    "a site has at most {} credits; {} are left to grant",
                    Credits::MOST,
                    self.unissued()
                );
            }
            self.issue(project.id, amount, EntryKind::Grant, note);
            self.log(Some(project.id), "credit.grant", &project.name, amount);
        }
        Ok(project.id)
    }

    pub fn transfer_credits(&mut self, actor: &Actor, request: &Transfer) -> Result<ProjectId> {
        let from = self.home(actor, None, Role::Admin)?;
        let (to, amount) = (self.other_project(&request.to)?, request.amount.checked_amount()?);
        let note = checked_note(request.note.as_deref())?;
        if to.id == from.id {
            refuse!(Invalid, "{} would pay itself; name another project", to.name);
        }
        self.require_available(from.id, amount)?;
        self.move_credits([from.id, to.id], amount, EntryKind::Transfer, |entry| entry.note = note.into());
        self.log(Some(from.id), "credit.transfer", &from.name, format!("{amount} to {}", to.name));
        self.as_site(|txn| txn.log(Some(to.id), "credit.transfer", &to.name, format!("{amount} from {}", from.name)));
        Ok(from.id)
    }

    /// It replaces any that the project has. None ends that.
    pub fn set_allowance(&mut self, actor: &Actor, project: &str, request: Option<&NewAllowance>) -> Result<ProjectId> {
        actor.require_operator()?;
        let project = self.projects.find(project)?;
        let checked = |request: &NewAllowance| {
            let (amount, up_to) =
                (request.amount.checked_amount()?, request.up_to.map(Credits::checked_amount).transpose()?);
            Ok(Allowance { amount, every: request.every, up_to, first: self.start_time(request.start)?, given: 0 })
        };
        let allowance = request.map(checked).transpose()?;
        let detail =
            allowance.map_or("ended".into(), |it| format!("{} every {} from {}", it.amount, it.every, it.first));
        self.log(Some(project.id), "credit.allowance", &project.name, detail);
        self.edit_account(project.id, |account| account.allowance = allowance);
        self.give_allowance(project.id);
        Ok(project.id)
    }

    /// All that have come due, as one entry.
    pub(crate) fn give_allowance(&mut self, project: ProjectId) {
        let Some(mut allowance) = self.accounts[project].allowance else { return };
        let mut amount = Credits::ZERO;
        while allowance.next().is_some_and(|due| due <= self.now) {
            allowance.given += 1;
            amount += allowance.amount;
        }
        let room = allowance.up_to.map_or(amount, |most| (most - self.balance(project)).max(Credits::ZERO));
        self.edit_account(project, |account| account.allowance = Some(allowance));
        self.issue(project, amount.min(room), EntryKind::Allowance, "");
    }

    /// What is left goes back to the issuer.
    pub(super) fn close_account(&mut self, project: ProjectId) {
        if let Some(balance) = self.accounts.get(project).map(|account| account.balance) {
            let note = |entry: &mut Entry| entry.note = "its project was deleted".into();
            self.move_credits([project, ProjectId::ISSUER], balance, EntryKind::Revocation, note);
            self.remove::<Account>(project);
        }
    }
}
