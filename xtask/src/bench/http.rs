//! Timed requests to a site's API, on a kept-alive connection.

use super::rig::{PATIENCE, Site};
use anyhow::{Context, ensure};
use serde_json::Value;
use std::time::Instant;

pub(super) struct Api {
    agent: ureq::Agent,
    url: String,
    bearer: String,
}

pub(super) struct Answer {
    /// False if the request did not fit. Any other refusal is an error.
    pub granted: bool,
    pub body: Value,
    /// Until the last byte of the answer.
    pub milliseconds: f64,
}

impl Api {
    pub(super) fn of(site: &Site) -> anyhow::Result<Self> {
        let setting = |name| site.settings().find(|(key, _)| *key == name).context("client.env lacks a setting");
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        Ok(Self {
            agent: config.timeout_recv_response(Some(PATIENCE)).build().into(),
            url: setting("RACKSHARE_URL")?.1.trim_end_matches('/').into(),
            bearer: format!("Bearer {}", setting("RACKSHARE_TOKEN")?.1),
        })
    }

    /// `line` is a method and a path under /v1, like `GET nodes`. A null body is left out.
    pub(super) fn ask(&self, line: &str, body: &Value) -> anyhow::Result<Answer> {
        let (method, path) = line.split_once(' ').context("a request has a method and a path")?;
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let request = request.header("authorization", &self.bearer).body(text)?;
        let began = Instant::now();
        let mut response = self.agent.run(request)?;
        let bytes = response.body_mut().with_config().read_to_vec()?;
        let milliseconds = began.elapsed().as_secs_f64() * 1e3;
        let (status, body) = (response.status(), serde_json::from_slice(&bytes)?);
        ensure!(status.is_success() || status == 409, "{line}: {status} {body}");
        Ok(Answer { granted: status.is_success(), body, milliseconds })
    }

    /// For what must succeed.
    pub(super) fn call(&self, line: &str, body: &Value) -> anyhow::Result<Value> {
        let answer = self.ask(line, body)?;
        ensure!(answer.granted, "{line}: {}", answer.body);
        Ok(answer.body)
    }

    /// Every page.
    pub(super) fn list(&self, things: &str) -> anyhow::Result<Vec<Value>> {
        let (mut all, mut query) = (Vec::new(), String::new());
        loop {
            let mut page = self.call(&format!("GET {things}{query}"), &Value::Null)?;
            all.append(page["items"].as_array_mut().context("a page has items")?);
            let Some(next) = page["next"].as_str() else { return Ok(all) };
            query = format!("?after={next}");
        }
    }
}
