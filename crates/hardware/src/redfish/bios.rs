//! BIOS settings. A change waits in a resource of its own until the firmware next starts; on a Dell, in a job too.

use super::reply::{items, link, members, settings_of};
use super::{Redfish, failed};
use crate::Result;
use rackshare_core::model::BiosSettings;
use rackshare_core::request::NodeSpec;
use reqwest::Method;
use serde_json::{Map, Value, json};

/// A Dell keeps hundreds of old jobs, and each takes a request to read.
const NEWEST_JOBS: usize = 6;

/// None for what cannot be read back, as a password cannot.
fn written(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// As the type that the setting has now.
fn typed(name: &str, text: &str, present: &Value) -> Result<Value> {
    match (present, serde_json::from_str(text)) {
        _ if NodeSpec::names_secret(name) => Err(failed(format_args!("the BIOS setting {name} is never changed"))),
        (Value::String(_), _) => Ok(text.into()),
        (Value::Bool(_), Ok(value @ Value::Bool(_))) | (Value::Number(_), Ok(value @ Value::Number(_))) => Ok(value),
        (Value::Bool(_) | Value::Number(_), _) => {
            Err(failed(format_args!("the BIOS setting {name} takes a value like {present}, not {text:?}")))
        }
        _ => Err(failed(format_args!("its BIOS has no setting {name}"))),
    }
}

fn dell_jobs(waiting: &Value) -> Option<&str> {
    link(&waiting["Oem"]["Dell"]["Jobs"])
}

impl Redfish {
    /// The settings in force, and those that wait. Either is null if the BMC has none.
    async fn bios_resources(&self) -> Result<(Value, Value)> {
        let bios = self.optional(link(&self.system().await?["Bios"])).await?;
        let waiting = self.optional(settings_of(&bios)).await?;
        Ok((bios, waiting))
    }

    /// A Dell's BIOS jobs that have not begun. While one runs, the BMC shows values that may not hold yet.
    async fn scheduled_jobs(&self, waiting: &Value) -> Result<Vec<String>> {
        let jobs = self.optional(dell_jobs(waiting)).await?;
        let mut paths: Vec<_> = members(&jobs).collect();
        // Their ids count time.
        paths.sort_unstable();
        let mut scheduled = Vec::new();
        for path in paths.into_iter().rev().take(NEWEST_JOBS) {
            let job = self.optional(Some(path)).await?;
            match job["JobState"].as_str().filter(|_| job["JobType"] == "BIOSConfiguration") {
                Some("New" | "Scheduling" | "Scheduled") => scheduled.push(path.to_owned()),
                Some("Running") => return Err(failed("its firmware is still applying BIOS settings")),
                _ => {}
            }
        }
        Ok(scheduled)
    }

    pub(super) async fn read_bios(&self) -> Result<BiosSettings> {
        let (bios, waiting) = self.bios_resources().await?;
        self.scheduled_jobs(&waiting).await?;
        let attributes = bios["Attributes"].as_object().into_iter().flatten();
        let open = attributes.filter(|(name, _)| !NodeSpec::names_secret(name));
        Ok(open.filter_map(|(name, value)| Some((name.clone(), written(value)?))).collect())
    }

    /// A value that is in force already would read back as right, even with another still waiting to replace it.
    pub(super) async fn write_bios(&self, settings: &BiosSettings) -> Result<()> {
        self.stage(settings).await?;
        let (bios, waiting) = self.bios_resources().await?;
        let is_threatened = |(name, value): &(&String, &String)| {
            let [now, next] = [&bios, &waiting].map(|resource| written(&resource["Attributes"][*name]));
            now.as_ref() == Some(*value) && next.is_some_and(|next| next != **value)
        };
        match settings.iter().find(is_threatened) {
            Some((name, _)) => Err(failed(format_args!("another value of {name} still waits for the next start"))),
            None => Ok(()),
        }
    }

    async fn stage(&self, settings: &BiosSettings) -> Result<()> {
        let (bios, mut waiting) = self.bios_resources().await?;
        let in_force = &bios["Attributes"];
        let mut changes = Map::new();
        for (name, text) in settings {
            changes.insert(name.clone(), typed(name, text, &in_force[name])?);
        }
        // A Dell takes no change while a job holds others, nor one back to the value in force.
        if dell_jobs(&waiting).is_some() {
            for job in self.scheduled_jobs(&waiting).await? {
                self.call(Method::DELETE, &job, None).await?.accepted()?;
            }
            waiting = self.optional(settings_of(&bios)).await?;
            let actions = waiting["Actions"]["Oem"].as_object().into_iter().flatten();
            let clear =
                actions.filter(|(name, _)| name.ends_with(".ClearPending")).find_map(|(_, it)| it["target"].as_str());
            if let Some(clear) =
                clear.filter(|_| waiting["Attributes"].as_object().is_some_and(|left| !left.is_empty()))
            {
                self.call(Method::POST, clear, Some(json!({}))).await?.accepted()?;
                waiting["Attributes"].take();
            }
        }
        // iLO lists every setting as waiting, and others only those that change.
        changes.retain(|name, value| value != waiting["Attributes"].get(name).unwrap_or(&in_force[name]));
        // On iDRAC 9 and later, a time makes the job.
        let timed = items(&bios["@Redfish.Settings"]["SupportedApplyTimes"]).any(|time| time == "OnReset");
        loop {
            if changes.is_empty() {
                return Ok(());
            }
            let mut body = json!({"Attributes": changes});
            if timed {
                body["@Redfish.SettingsApplyTime"] = json!({"ApplyTime": "OnReset"});
            }
            // Some show what waits in a resource that cannot be written, and take changes on the BIOS itself.
            let ways = [settings_of(&bios), link(&bios)].into_iter().flatten().map(|path| (path, body.clone()));
            let (reply, asked) = (self.patch_first(&ways.collect::<Vec<_>>()).await?, changes.len());
            // These tell of the hardware, or follow from other settings. Whoever needs them reads them back.
            changes.retain(|name, _| !reply.calls_read_only(name));
            if changes.len() == asked || reply.status.is_success() {
                reply.accepted()?;
                break;
            }
        }
        if let Some(jobs) = dell_jobs(&waiting).filter(|_| !timed) {
            self.call(Method::POST, jobs, Some(json!({"TargetSettingsURI": settings_of(&bios)}))).await?.accepted()?;
        }
        Ok(())
    }
}
