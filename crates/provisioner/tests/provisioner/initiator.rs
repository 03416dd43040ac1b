//! An iSCSI session, held by `qemu-io`.

use crate::in_time;
use rackshare_api::provisioning::{Export, Holder};
use std::process::Stdio;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

pub(crate) struct Session {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    /// `qemu_io` is that program, run wherever the initiator should be. `None` if the login fails.
    pub(crate) async fn open(mut qemu_io: Command, portal: &str, export: &Export) -> Option<Self> {
        qemu_io.args(disk_arguments(portal, export, 0));
        qemu_io.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut process = qemu_io.spawn().expect("install qemu-utils and qemu-block-extra");
        let mut session = Self { output: BufReader::new(process.stdout.take().unwrap()), process };
        session.output_until_prompt().await.map(|_| session)
    }

    /// Whether the first sector holds only this byte.
    pub(crate) async fn reads(&mut self, byte: u8) -> bool {
        let output = self.run(&format!("read -P {byte} 0 512")).await;
        output.contains("read 512/512") && !output.contains("verification failed")
    }

    pub(crate) async fn write(&mut self, byte: u8) {
        let output = self.run(&format!("write -P {byte} 0 512")).await;
        assert!(output.contains("wrote 512/512"), "{output}");
    }

    pub(crate) async fn write_at(&mut self, data: &[u8], offset: usize) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, data).unwrap();
        let output = self.run(&format!("write -s {} {offset} {}", file.path().display(), data.len())).await;
        assert!(output.contains("wrote"), "{output}");
    }

    async fn run(&mut self, command: &str) -> String {
        self.process.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).await.unwrap();
        self.output_until_prompt().await.expect("qemu-io ended")
    }

    async fn output_until_prompt(&mut self) -> Option<String> {
        let mut output = Vec::new();
        in_time("qemu-io", self.output.read_until(b'>', &mut output)).await.unwrap();
        String::from_utf8(output).ok().filter(|output| output.ends_with('>'))
    }
}

/// Names a LUN to `qemu-io` or `qemu-img`.
pub(crate) fn disk_arguments(portal: &str, export: &Export, lun: u8) -> [String; 4] {
    let Export { target_iqn, chap_user, chap_secret, holder, .. } = export;
    let initiator = if let Holder::Node(host) = holder { &host.initiator_iqn } else { "iqn.2000-01.example:anyone" };
    let options = format!(
        "driver=iscsi,transport=tcp,portal={portal},target={target_iqn},lun={lun},initiator-name={initiator},\
         user={chap_user},password-secret=chap"
    );
    ["--object".into(), format!("secret,id=chap,data={chap_secret}"), "--image-opts".into(), options]
}
