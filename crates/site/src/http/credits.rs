//! Balances from the snapshot, and the ledger's entries from the database.

use super::Routes;
use super::calendar::{Period, ordered};
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use jiff::Timestamp;
use rackshare_api::request::{CreditGrant, NewAllowance, Transfer};
use rackshare_api::view::{Account, Chargeback, Entry, Page};
use rackshare_core::Credits;
use rackshare_core::model::{self, EntryKind};
use std::collections::BTreeMap;
use std::ops::Range;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_account))
        .routes(routes!(list_accounts))
        .routes(routes!(grant_credits))
        .routes(routes!(set_allowance, end_allowance))
        .routes(routes!(transfer_credits))
        .routes(routes!(list_entries))
        .routes(routes!(report_chargeback))
}

/// One project's balance.
#[utoipa::path(get, path = "/v1/credits", responses((status = OK, body = Account)))]
async fn show_account(Caller { state, actor, .. }: Caller) -> Answer {
    json(&views::account(&state, state.account_of(&actor)?))
}

/// The balances of the caller's projects. Operators see every project's.
#[utoipa::path(get, path = "/v1/accounts", params(Paging), responses((status = OK, body = Page<Account>)))]
async fn list_accounts(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    paging.by_name(&state.projects, |project| actor.acts_in(project.id), |project| views::account(&state, project.id))
}

/// Gives a project credits, or takes some back. For operators.
#[utoipa::path(post, path = "/v1/projects/{project}/grants", request_body = CreditGrant, responses((status = OK, body = Account)))]
async fn grant_credits(Path(project): Path<String>, call: Call<CreditGrant>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.grant_credits(actor, &project, &body).map(|project| views::account(txn, project))
    })
    .await
}

/// Gives a project credits at intervals, in place of any allowance that it has. For operators.
#[utoipa::path(put, path = "/v1/projects/{project}/allowance", request_body = NewAllowance, responses((status = OK, body = Account)))]
async fn set_allowance(Path(project): Path<String>, call: Call<NewAllowance>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.set_allowance(actor, &project, Some(&body)).map(|project| views::account(txn, project))
    })
    .await
}

/// Ends a project's allowance. For operators.
#[utoipa::path(delete, path = "/v1/projects/{project}/allowance", responses((status = OK, body = Account)))]
async fn end_allowance(Path(project): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, ()| {
        txn.set_allowance(actor, &project, None).map(|project| views::account(txn, project))
    })
    .await
}

/// Gives another project some of one's own credits, and answers with what is left. For the project's admins.
#[utoipa::path(post, path = "/v1/transfers", request_body = Transfer, responses((status = OK, body = Account)))]
async fn transfer_credits(call: Call<Transfer>) -> Answer {
    call.write(StatusCode::OK, |txn, actor, body| {
        txn.transfer_credits(actor, &body).map(|project| views::account(txn, project))
    })
    .await
}

fn all_time_unless(period: &Period) -> Result<Range<Timestamp>, Failure> {
    ordered(period.from.unwrap_or(Timestamp::MIN), period.to.unwrap_or(Timestamp::MAX))
}

/// The statement of the caller's projects, oldest first.
#[utoipa::path(get, path = "/v1/ledger", params(Paging, Period), responses((status = OK, body = Page<Entry>)))]
async fn list_entries(caller: Caller, Query(paging): Query<Paging>, Query(period): Query<Period>) -> Answer {
    let (after, period) = (paging.cursor(|text| text.parse().ok())?, all_time_unless(&period)?);
    let entries = caller.site.store.entries(&caller.projects(), &period, after, paging.to_fetch()).await?;
    paging.page(entries, |stored| stored.id.to_string(), |stored| views::entry(stored.entry))
}

/// The same, added up for each project that has entries in the period.
#[utoipa::path(get, path = "/v1/chargeback", params(Period), responses((status = OK, body = Vec<Chargeback>)))]
async fn report_chargeback(caller: Caller, Query(period): Query<Period>) -> Answer {
    let mut rows = BTreeMap::new();
    let add = |model::Entry { account, project, kind, amount, balance, .. }| {
        let blank = Chargeback { project: project.clone(), opening: balance - amount, ..Chargeback::default() };
        let row = rows.entry((project, account)).or_insert(blank);
        row.closing = balance;
        match kind {
            EntryKind::Grant | EntryKind::Allowance | EntryKind::Revocation => row.granted += amount,
            EntryKind::Transfer => row.transferred += amount,
            EntryKind::Rent | EntryKind::Fee if amount > Credits::ZERO => row.earned += amount,
            EntryKind::Rent | EntryKind::Fee => row.spent += -amount,
        }
    };
    caller.site.store.visit_entries(&caller.projects(), &all_time_unless(&period)?, add).await?;
    json(&rows.into_values().collect::<Vec<_>>())
}
