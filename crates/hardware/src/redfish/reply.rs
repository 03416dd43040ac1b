//! What a Redfish service answered, and how to read its documents.

use super::failed;
use crate::{DeviceError, Result};
use rackshare_core::Secret;
use reqwest::header::{AsHeaderName, ETAG, HeaderMap};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;

/// The largest that we ask for, the BIOS settings, is some tens of KiB.
const MOST_MIB: usize = 2;

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null if it is not JSON.
    pub body: Value,
    /// Like `GET /redfish/v1/`.
    request: String,
    complaint: String,
}

impl Reply {
    pub(super) async fn read(method: &Method, mut response: Response, password: &Secret) -> Result<Self> {
        let (request, mut bytes) = (format!("{method} {}", response.url().path()), Vec::new());
        let broke_off = |error| failed(format_args!("the answer to {request} broke off: {error}"));
        while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MOST_MIB << 20 {
                return Err(failed(format_args!("the answer to {request} is over {MOST_MIB} MiB")));
            }
        }
        let body: Value = serde_json::from_str(&String::from_utf8_lossy(&bytes)).unwrap_or_default();
        let (error, details) = (&body["error"], &body["error"]["@Message.ExtendedInfo"][0]);
        let words = [&details["Message"], &details["MessageId"], &error["message"]].into_iter().find_map(Value::as_str);
        // The standard's messages repeat the value that they refuse.
        let complaint = match words.unwrap_or_default() {
            words if password.0.is_empty() => words.into(),
            words => words.replace(&password.0, "…"),
        };
        Ok(Self {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
            request,
            complaint,
        })
    }

    pub(super) fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The ways to write its ETag, best first. Some BMCs refuse the weak tag that they gave, or the ending that their
    /// web server added to it, and some want it without its quotes.
    pub(super) fn tags(&self) -> Vec<String> {
        let mut tags = Vec::new();
        for given in self.header(ETAG).into_iter().chain(self.body["@odata.etag"].as_str()) {
            let strong = given.trim_start_matches("W/").replace("-gzip", "");
            for tag in [given.to_owned(), strong.clone(), strong.trim_matches('"').to_owned()] {
                if !tag.is_empty() && tag.chars().all(|c| c.is_ascii_graphic()) && !tags.contains(&tag) {
                    tags.push(tag);
                }
            }
        }
        tags
    }

    /// The BMC understood the change and will not make it, so another way of asking may work.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 404 | 405 | 422 | 501)
    }

    /// Whether it is a refusal that says that this property cannot be written.
    pub(super) fn calls_read_only(&self, property: &str) -> bool {
        items(&self.body["error"]["@Message.ExtendedInfo"]).any(|message| {
            let says = |key: &str, words| message[key].as_str().is_some_and(|text| text.contains(words));
            let mut named = items(&message["RelatedProperties"]).chain(items(&message["MessageArgs"]));
            (says("MessageId", "PropertyNotWritable") || says("Message", "read-only") || says("Message", "read only"))
                && named.any(|name| name.as_str().is_some_and(|name| name.rsplit('/').next() == Some(property)))
        })
    }

    fn error(&self) -> DeviceError {
        failed(format_args!("{} was answered with {}. {}", self.request, self.status, self.complaint))
    }

    pub(super) fn accepted(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.error()) }
    }

    pub(super) fn document(self) -> Result<Value> {
        match self.accepted()? {
            Self { body: body @ Value::Object(_), .. } => Ok(body),
            Self { request, .. } => Err(failed(format_args!("the answer to {request} is not a JSON object"))),
        }
    }
}

pub(super) fn link(value: &Value) -> Option<&str> {
    value["@odata.id"].as_str()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn members(collection: &Value) -> impl Iterator<Item = &str> {
    items(&collection["Members"]).filter_map(link)
}

/// Where changes wait for the next start, if not in the resource itself.
pub(super) fn settings_of(resource: &Value) -> Option<&str> {
    link(&resource["@Redfish.Settings"]["SettingsObject"])
}

/// Whether a property may have this value. Without a list, any is worth a try.
pub(super) fn allows(object: &Value, property: &str, value: &str) -> bool {
    let listed = object[format!("{property}@Redfish.AllowableValues")].as_array().filter(|list| !list.is_empty());
    listed.is_none_or(|list| list.iter().any(|allowed| allowed == value))
}

/// One short line, for people.
pub(super) fn text(value: &Value) -> Option<String> {
    let line: String = value.as_str()?.trim().chars().filter(|c| !c.is_control()).take(100).collect();
    (!line.is_empty()).then_some(line)
}
