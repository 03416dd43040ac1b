//! A site's volumes: clones to put under load, and what cloning and snapshots cost.

use super::load::{Generator, Load, Server};
use super::{DISK_BYTES, RANDOM_READS};
use crate::bench::Setup;
use crate::bench::http::Api;
use crate::bench::report::{Goal, Row, Unit};
use crate::bench::rig::{PATIENCE, Site, output_of};
use crate::bench::site::resident_megabytes;
use anyhow::{Context, ensure};
use serde_json::{Value, json};
use std::path::Path;
use std::time::{Duration, Instant};

const HUGE_BYTES: u64 = 4 << 40;
const SNAPSHOTS: usize = 100;
const CALLS_A_ROUND: u32 = 4;

pub(in crate::bench) struct Volumes {
    pub site: Site,
    api: Api,
}

impl Volumes {
    /// With the file as the image `base`.
    pub(in crate::bench) fn start(setup: &Setup, image: &Path) -> anyhow::Result<Self> {
        let site = Site::start(setup, "serve")?;
        output_of(site.command("image import base").arg(image))?;
        Ok(Self { api: Api::of(&site)?, site })
    }

    /// Returns the milliseconds until the new image or volume is ready.
    fn make(&self, path: &str, kind: &str, request: &Value) -> anyhow::Result<f64> {
        let began = Instant::now();
        let mut disk = self.api.call(&format!("POST {path}"), request)?;
        while disk["state"] != "ready" {
            ensure!(disk["state"] == "creating" && began.elapsed() < PATIENCE, "it was not made: {disk}");
            std::thread::sleep(Duration::from_micros(500));
            let id = disk["id"].as_str().context("a disk has an id")?;
            disk = self.api.call(&format!("GET {kind}/{id}"), &Value::Null)?;
        }
        Ok(began.elapsed().as_secs_f64() * 1e3)
    }

    fn clone_image(&self, name: &str, image: &str, size: Option<u64>) -> anyhow::Result<f64> {
        self.make("volumes", "volumes", &json!({"name": name, "image": image, "size": size}))
    }

    fn snapshot(&self, volume: &str, name: &str) -> anyhow::Result<f64> {
        self.make(&format!("volumes/{volume}/snapshots"), "images", &json!({"name": name}))
    }

    fn export(&self, volume: &str) -> anyhow::Result<String> {
        let export = self.api.call(&format!("PUT volumes/{volume}/export"), &Value::Null)?;
        Ok(export["url"].as_str().context("an export has a URL")?.into())
    }

    pub(in crate::bench) fn export_clones(&self, prefix: &str, count: usize) -> anyhow::Result<Server> {
        let export = |number| {
            let name = format!("{prefix}{number}");
            self.clone_image(&name, "base", None).and_then(|_| self.export(&name))
        };
        Ok(Server { pid: self.site.pid(), urls: (0..count).map(export).collect::<Result<_, _>>()? })
    }

    /// Each snapshot is of a volume that is exported and was just written to.
    pub(super) fn time_clones_and_snapshots(&self, setup: &Setup) -> anyhow::Result<Vec<Row>> {
        eprintln!("disks, clones and snapshots");
        self.clone_image("grown", "base", Some(HUGE_BYTES))?;
        self.snapshot("grown", "huge")?;
        let mut rows = Vec::new();
        for (image, size) in [("base", "256 MiB"), ("huge", "4 TiB")] {
            let (mut clones, mut snapshots) = (Vec::new(), Vec::new());
            for number in 0..setup.rounds * CALLS_A_ROUND {
                let volume = format!("of-{image}{number}");
                clones.push(self.clone_image(&volume, image, None)?);
                Server { pid: self.site.pid(), urls: vec![self.export(&volume)?] }.qemu_io("write 0 1M")?;
                snapshots.push(self.snapshot(&volume, &format!("{volume}-kept"))?);
            }
            let row = |what, times| Row::new(format!("{what} {size}"), Unit::Milliseconds, times, Goal::Under(50.0));
            rows.extend([row("Clone", clones), row("Snapshot", snapshots)]);
        }
        Ok(rows)
    }

    /// Each of the snapshots holds an equal part of the disk.
    fn layered(&self, snapshots: usize) -> anyhow::Result<Server> {
        let name = format!("layered{snapshots}-");
        let (server, part) = (self.export_clones(&name, 1)?, (DISK_BYTES / snapshots) & !0xfff);
        for number in 0..snapshots {
            server.qemu_io(&format!("write {} {part}", number * part))?;
            self.snapshot(&format!("{name}0"), &format!("{name}kept{number}"))?;
        }
        server.warm().map(|()| server)
    }

    pub(super) fn read_through_snapshots(&self, setup: &Setup, generator: &Generator) -> anyhow::Result<Row> {
        eprintln!("disks, {SNAPSHOTS} snapshots");
        let (shallow, deep) = (self.layered(1)?, self.layered(SNAPSHOTS)?);
        let rate = |server| generator.run(server, &RANDOM_READS).map(|outcome| outcome.rate);
        let shares = (0..setup.rounds).map(|_| Ok(100.0 * rate(&deep)? / rate(&shallow)?));
        let what = format!("Reads through {SNAPSHOTS} snapshots, of those through 1");
        Ok(Row::new(what, Unit::Percent, shares.collect::<anyhow::Result<_>>()?, Goal::AtLeast(80.0)))
    }

    /// On a fresh site, so that no memory is reused. It counts the open volumes too.
    pub(super) fn hold_sessions(&self, generator: &Generator) -> anyhow::Result<Row> {
        let load =
            Load { name: "1,000 sessions, 32 KiB read, depth 8", flags: "--block 32k --depth 8", sessions: 1000 };
        eprintln!("disks, {}", load.name);
        let before = resident_megabytes(&self.site)?;
        let after = generator.run(&self.export_clones("held", load.sessions)?, &load)?.server_megabytes;
        let each = (after - before) / load.sessions as f64;
        Ok(Row::new(format!("{}: memory for each", load.name), Unit::Megabytes, vec![each], Goal::Under(1.0)))
    }
}
