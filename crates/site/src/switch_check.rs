//! Tries a driver on one spare port. The port is never open while it has a VLAN, so whatever is plugged in reaches
//! nothing.

use crate::Failure;
use crate::engine::Engine;
use rackshare_api::view::{SwitchCheck, SwitchCheckStep};
use rackshare_core::model::{PortState, Switch};
use rackshare_core::{PortName, Vlan};
use rackshare_hardware::{self as hardware, Batch};

const JUMBO: u16 = 9000;

struct Trial<'a> {
    driver: &'a dyn hardware::Switch,
    switch: &'a Switch,
    port: PortName,
    steps: Vec<SwitchCheckStep>,
    transcript: Vec<String>,
}

impl Trial<'_> {
    fn record(&mut self, name: &str, lines: Vec<String>, outcome: Result<String, String>) -> bool {
        self.transcript.push(format!("\n## {name}"));
        self.transcript.extend(lines);
        self.transcript
            .push(outcome.as_ref().map_or_else(|why| format!("FAILED: {why}"), |seen| format!("ok: {seen}")));
        self.steps.push(SwitchCheckStep { name: name.into(), failure: outcome.clone().err() });
        outcome.is_ok()
    }

    async fn set(&mut self, name: &str, wanted: PortState) -> bool {
        let ports = [(self.port.clone(), wanted.clone())].into();
        let mut applied =
            self.driver.apply(&Batch { ports, ours: self.switch.vlans.clone(), ..Batch::default() }).await;
        let outcome = match (applied.seen.map(|mut seen| seen.remove(&self.port)), applied.failures.remove(&self.port))
        {
            (Err(error), _) => Err(error.to_string()),
            (Ok(Some(seen)), None) if seen.fulfils(&wanted) => Ok(format!("it has {seen}")),
            (Ok(seen), reason) => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                Err(format!("it should have {wanted}, but has {}{reason}", seen.unwrap_or_default()))
            }
        };
        self.record(name, applied.transcript, outcome)
    }
}

pub(crate) async fn run(
    engine: &Engine,
    switch: &Switch,
    port: PortName,
    [one, other]: [Vlan; 2],
) -> Result<SwitchCheck, Failure> {
    let unreadable = |error| Failure::Downstream(format!("the switch {} cannot be read: {error}", switch.name));
    let driver = engine.switch_driver(switch).map_err(unreadable)?;
    let ports = [port.clone()];
    let before = match driver.patience().limit(driver.read(&ports)).await.map_err(unreadable)?.remove(&port) {
        None => return Err(Failure::conflict(format!("{} has no port {port}", switch.name))),
        Some(seen) if seen.enabled || seen.bond.is_some() || seen.oddity.is_some() => {
            return Err(Failure::conflict(format!(
                "{port} may be in use: it has {seen}. Choose a plain port that is shut"
            )));
        }
        Some(seen) => seen,
    };
    let kind = switch.url.split(':').next().unwrap_or_default();
    let heading = format!("Rackshare {}, {kind}://, port {port}, which had {before}", env!("CARGO_PKG_VERSION"));
    let mut trial = Trial { driver: &*driver, switch, port, steps: Vec::new(), transcript: vec![heading] };
    let shut = |native, tagged: &[Vlan]| PortState {
        native,
        tagged: tagged.iter().copied().collect(),
        ..PortState::default()
    };
    let steps = [
        ("a native VLAN", shut(Some(one), &[])),
        ("another, with a tagged one", shut(Some(other), &[one])),
        ("tagged only", shut(None, &[one, other])),
        ("no VLAN", PortState::default()),
        ("open", PortState { enabled: true, ..PortState::default() }),
        ("shut", PortState::default()),
        ("jumbo frames", PortState { mtu: Some(JUMBO), ..PortState::default() }),
    ];
    for (name, wanted) in steps {
        if !trial.set(name, wanted).await {
            break;
        }
    }
    let heard = driver.patience().limit(driver.neighbours(&ports)).await;
    trial.record(
        "neighbours",
        Vec::new(),
        heard.map(|_| "the tables were read".into()).map_err(|error| error.to_string()),
    );
    trial.set("put back", before).await;
    Ok(SwitchCheck { steps: trial.steps, transcript: trial.transcript.join("\n") + "\n" })
}
