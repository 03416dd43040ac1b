//! A throw-away Ceph cluster, and the two targets on it.

use crate::bench::Setup;
use crate::bench::rig::{Running, Site, output_of, scratch};
use anyhow::Context;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use uuid::Uuid;

pub(super) struct Cluster {
    script: PathBuf,
    folder: TempDir,
}

impl Cluster {
    pub(super) fn start(setup: &Setup) -> anyhow::Result<Self> {
        let cluster = Self { script: setup.repository.join("scripts/ceph-cluster"), folder: scratch(setup)? };
        output_of(Command::new(&cluster.script).arg("up").arg(cluster.folder()))?;
        Ok(cluster)
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn osd(&self) -> anyhow::Result<u32> {
        Ok(std::fs::read_to_string(self.folder().join("osd.pid"))?.trim().parse()?)
    }

    pub(super) fn site(&self, setup: &Setup) -> anyhow::Result<Site> {
        let table = std::fs::read_to_string(self.folder().join("store.toml"))?;
        std::fs::write(self.folder().join("site.toml"), format!("[provisioner.ceph]\n{table}"))?;
        let beside = self.folder().file_name().context("the folder has a name")?.display();
        Site::start(setup, &format!("serve --config ../{beside}/site.toml"))
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(self.folder()).env("PATH", "/usr/bin:/usr/sbin");
        command.env("CEPH_CONF", self.folder().join("ceph.conf"));
        command
    }

    fn run(&self, line: &str) -> anyhow::Result<()> {
        output_of(&mut self.command(line)).map(drop)
    }

    /// For tgt, with RBD's defaults.
    pub(super) fn import(&self, image: &Path) -> anyhow::Result<()> {
        output_of(self.command("rbd import --dest debian --path").arg(image))?;
        self.run("rbd snap create debian@base")?;
        self.run("rbd snap protect debian@base")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = output_of(Command::new(&self.script).arg("down").arg(self.folder())) {
            eprintln!("the Ceph cluster may still be running: {error}");
        }
    }
}

/// tgt, with a target for each of some new clones of the imported image.
pub(super) struct Tgt {
    process: Running,
    pub(super) urls: Vec<String>,
}

impl Tgt {
    pub(super) fn start(cluster: &Cluster, clones: usize) -> anyhow::Result<Self> {
        let clone = |_| {
            let name = format!("rbd/{}", Uuid::new_v4());
            cluster.run(&format!("rbd clone debian@base {name}")).map(|()| name)
        };
        let clones = (0..clones).map(clone).collect::<anyhow::Result<Vec<_>>>()?;
        let (process, urls) = crate::bench::tgt::start(cluster.folder(), "rbd", &clones)?;
        Ok(Self { process, urls })
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
