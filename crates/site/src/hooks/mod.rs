//! Runs the operator's programs when a resource passes to a lease, and when it is taken back.

mod program;

use crate::engine::Engine;
use crate::{Config, errands};
use jiff::SignedDuration;
use rackshare_core::model::{ADDRESS, Lease, Resource, ResourceStep};
use rackshare_core::{Ground, Name, Refusal, ResourceId, State};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, Semaphore};

const AT_ONCE: usize = 32;
/// Fewer, so that a kind whose hooks hang leaves room for others.
const AT_ONCE_OF_A_KIND: usize = 8;
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceKind {
    /// A program and its arguments. Without one, the step succeeds at once.
    pub start: Option<Vec<String>>,
    pub end: Option<Vec<String>>,
    pub timeout: SignedDuration,
}

impl Default for ResourceKind {
    fn default() -> Self {
        Self { start: None, end: None, timeout: SignedDuration::from_mins(1) }
    }
}

impl ResourceKind {
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        let is_absolute = |command: &Vec<String>| command.first().is_some_and(|program| program.starts_with('/'));
        let problem = match Name::parse(name) {
            Err(refusal) => refusal.message,
            Ok(_) if name == ADDRESS => "this kind is built in and has no hooks; choose another name".into(),
            Ok(_) if !self.start.iter().chain(&self.end).all(is_absolute) => {
                "a hook is a list that begins with a program's absolute path, like [\"/usr/local/bin/grant\"]".into()
            }
            Ok(_) if !crate::config::SENSIBLE_TIME.contains(&self.timeout) => {
                "timeout must be between 1s and 24h".into()
            }
            Ok(_) => return Ok(()),
        };
        Err(format!("[resource_kinds.{name}]: {problem}"))
    }
}

fn undefined(kind: &str) -> String {
    format!("the kind {kind} is not defined; add [resource_kinds.{kind}] to the site's configuration and restart it")
}

pub(crate) fn require_kind(config: &Config, kind: &str) -> Result<(), Refusal> {
    if kind == ADDRESS || config.resource_kinds.contains_key(kind) {
        return Ok(());
    }
    let known: Vec<_> = [ADDRESS].into_iter().chain(config.resource_kinds.keys().map(String::as_str)).collect();
    Err(Refusal::new(Ground::Invalid, format!("{}, or use one of: {}", undefined(kind), known.join(", "))))
}

fn needs_hook(resource: &Resource) -> bool {
    matches!(resource.step, ResourceStep::Starting | ResourceStep::Ending)
}

fn environment(hook: &str, resource: &Resource, lease: &Lease) -> [(&'static str, String); 8] {
    [
        ("RACKSHARE_HOOK", hook.into()),
        ("RACKSHARE_RESOURCE", resource.name.to_string()),
        ("RACKSHARE_KIND", resource.kind.to_string()),
        ("RACKSHARE_LEASE", lease.name.to_string()),
        ("RACKSHARE_LEASE_ID", lease.id.to_string()),
        ("RACKSHARE_PROJECT", lease.project_name.to_string()),
        ("RACKSHARE_START", lease.start.to_string()),
        ("RACKSHARE_END", lease.end.to_string()),
    ]
}

struct Hooks {
    engine: Engine,
    turns: Semaphore,
    kinds: BTreeMap<String, (ResourceKind, Semaphore)>,
}

pub(crate) async fn run(engine: Engine) {
    let kinds = engine.world.config.resource_kinds.clone().into_iter();
    let kinds = kinds.map(|(name, kind)| (name, (kind, Semaphore::new(AT_ONCE_OF_A_KIND)))).collect();
    let hooks = Arc::new(Hooks { engine: engine.clone(), turns: Semaphore::new(AT_ONCE), kinds });
    let news = |before: &State, state: &State| {
        let changes = state.resources.changed_since(&before.resources);
        let stepped =
            changes.filter_map(|(old, new)| new.filter(|new| old.is_none_or(|old| old.generation != new.generation)));
        stepped.filter(|resource| needs_hook(resource)).map(|resource| resource.id).collect()
    };
    errands::run(engine, news, |id, nudge| hooks.clone().settle(id, nudge)).await;
}

impl Hooks {
    fn outstanding(&self, id: ResourceId) -> Option<(Arc<Resource>, Arc<Lease>)> {
        let state = self.engine.snapshot();
        let resource = state.resources.get(id).filter(|resource| needs_hook(resource))?;
        Some((resource.clone(), state.leases[resource.lease?].clone()))
    }

    async fn settle(self: Arc<Self>, id: ResourceId, nudge: Arc<Notify>) {
        let mut failures = 0;
        while let Some((resource, result)) = self.attempt(id).await {
            let (generation, failure) = (resource.generation, result.clone().err());
            if failure.is_none() || failure != resource.failure {
                if let Some(failure) = &failure {
                    tracing::warn!("the resource {}: {failure}", resource.name);
                }
                self.engine.report(move |txn| txn.hook_ran(id, generation, result)).await;
            }
            let pause = errands::backoff(failures, LONGEST_RETRY);
            // A nudge means a new step, which does not wait for the last one's failures.
            let is_repeat = failure.is_some() && tokio::time::timeout(pause, nudge.notified()).await.is_err();
            failures = if is_repeat { failures + 1 } else { 0 };
        }
    }

    /// Runs the hook that is due, if one is, and returns the resource as it was then.
    async fn attempt(&self, id: ResourceId) -> Option<(Arc<Resource>, Result<(), String>)> {
        let (resource, _) = self.outstanding(id)?;
        let Some((kind, turns)) = self.kinds.get(resource.kind.as_str()) else {
            let failure = undefined(resource.kind.as_str());
            return Some((resource, Err(failure)));
        };
        let _turns = (turns.acquire().await, self.turns.acquire().await);
        // The lease may have ended during the wait.
        let (resource, lease) = self.outstanding(id)?;
        let (hook, command) =
            if resource.step == ResourceStep::Starting { ("start", &kind.start) } else { ("end", &kind.end) };
        let result = match command {
            Some(command) => program::run(command, &environment(hook, &resource, &lease), kind.timeout).await,
            None => Ok(()),
        };
        Some((resource, result.map_err(|error| format!("its {hook} hook {error}"))))
    }
}
