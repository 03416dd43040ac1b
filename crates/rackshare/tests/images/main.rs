//! Images in and out, through the command line, a site and its provisioner.

#[path = "../common/mod.rs"]
mod common;

mod encrypt;
mod export;
mod fill;
mod import;
mod resume;
mod web;

use common::{Site, User, eventually};
use ring::digest::{SHA256, digest};
use std::process::Command;

/// No block of it is zeros, and no two are alike.
fn content(seed: u8, length: usize) -> Vec<u8> {
    (0..u32::MAX).flat_map(|n| (n ^ u32::from(seed) << 24 | 1 << 23).to_le_bytes()).take(length).collect()
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Runs a script in the user's home, and returns what it printed.
#[track_caller]
fn shell(user: &User, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    let output = Command::new("sh").args(["-ec", &script]).current_dir(&user.home).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[track_caller]
fn exported(user: &User, image: &str) -> Vec<u8> {
    user.ok(&format!("image export {image} exported.raw"));
    std::fs::read(user.home.join("exported.raw")).unwrap()
}

fn count(user: &User, noun: &str) -> usize {
    user.json(&format!("{noun} list")).as_array().unwrap().len()
}

fn await_no_uploads(site: &Site) {
    let is_empty = || site.data().join("disks/uploads").read_dir().map_or(true, |mut folder| folder.next().is_none());
    eventually("the provisioner has dropped the uploads", 60, || is_empty().then_some(()));
}

/// A request as any HTTP client makes it: the answer's status, headers and body.
fn http(user: &User, route: &str, accept: &str, body: &[u8]) -> (u16, reqwest::header::HeaderMap, Vec<u8>) {
    let (method, path) = route.split_once(' ').unwrap();
    rackshare_api::crypto_provider();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", user.url().trim_end_matches('/')));
        let answer =
            request.bearer_auth(user.token()).header("accept", accept).body(body.to_vec()).send().await.unwrap();
        (answer.status().as_u16(), answer.headers().clone(), answer.bytes().await.unwrap().into())
    })
}
