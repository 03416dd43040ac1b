//! Answering the verifier's polls.

use super::ima::Log;
use super::persist;
use anyhow::{Context, Result};
use rackshare_stage::guard::QUIET;
use rackshare_stage::line;
use rackshare_tpm::{Channel, Poll, Tpm};
use std::fs::File;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const TPM: &str = "/dev/tpmrm0";
const CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// A program that is being measured waits for the TPM too.
const QUOTE_INTERVAL: Duration = Duration::from_millis(200);
/// A first quote may come between an entry and its extension, so after a calm the second need not wait.
const BURST: Duration = QUOTE_INTERVAL;

/// A poll, and where its report goes.
type Request = (Poll, Arc<TcpStream>);

pub(super) fn answer(polls: &Receiver<Request>, channel: &Channel) {
    persist(|| serve(polls, channel).context("cannot report to the verifier"));
}

fn serve(polls: &Receiver<Request>, channel: &Channel) -> Result<()> {
    let mut log = Log::open()?;
    let mut tpm = Tpm::new(File::options().read(true).write(true).open(TPM).context(TPM)?);
    let mut paced_until = Instant::now();
    while let Ok(mut request) = polls.recv() {
        let due = Instant::now() + QUIET;
        let mut attempt = || {
            loop {
                // A later poll is from a later connection.
                request = polls.try_iter().last().unwrap_or_else(|| request.clone());
                let (has_news, now) = (!log.since(request.0.offset)?.is_empty(), Instant::now());
                if now >= due || (has_news && now + BURST >= paced_until) {
                    paced_until = paced_until.max(now) + QUOTE_INTERVAL;
                    break;
                }
                std::thread::sleep(CHECK_INTERVAL);
            }
            anyhow::Ok(tpm.report(&request.0, channel, |offset| log.since(offset).map(<[u8]>::to_vec))?)
        };
        let outcome = attempt().map(|report| line::write(&*request.1, &report));
        // The verifier polls again only after a report, or on a new connection.
        if !matches!(outcome, Ok(Ok(()))) {
            _ = request.1.shutdown(Shutdown::Both);
        }
        _ = outcome?;
    }
    Ok(())
}
