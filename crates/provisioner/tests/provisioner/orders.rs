//! Orders, replays and streams, with no leg and no privileges.

use crate::initiator::Session;
use crate::site::{DISK_BYTES, FILL, Site, export, host, reply, serve, upload};
use crate::{eventually, in_time};
use rackshare_api::content::UploadOptions;
use rackshare_api::provisioning::*;
use rackshare_provisioner::{Config, LegConfig, Provisioner};
use std::sync::atomic::Ordering::SeqCst;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use uuid::Uuid;

async fn log_in(hello: &Hello, export: &Export) -> Option<Session> {
    Session::open(Command::new("qemu-io"), &hello.portal, export).await
}

async fn download(site: &mut Site, image: Uuid) -> Result<Vec<u8>, String> {
    let (mut stream, mut content) = (site.stream(StreamJob::Download { image, sparse: false }).await, Vec::new());
    let size = reply(&mut stream).await?;
    in_time("a download", stream.read_to_end(&mut content)).await.unwrap();
    assert_eq!(content.len() as u64, size);
    Ok(content)
}

#[tokio::test]
async fn an_image_is_cloned_written_snapshotted_and_downloaded() {
    let (mut site, hello) = Site::start(Config::default()).await;
    let mut content: Vec<u8> = (0..=250).cycle().take(600 * 512).collect();
    let (image, volume, snapshot) = (site.image(&content).await, Uuid::new_v4(), Uuid::new_v4());

    let export = export(volume, Holder::Portal);
    let disks = vec![DiskOrder::Delete { disk: image }, DiskOrder::Clone { volume, image, size: Some(DISK_BYTES) }];
    site.send(Work { disks, exports: vec![serve(&export)], ..Work::default() });
    site.expect(Report::DiskReady { disk: volume, size: DISK_BYTES }).await;
    site.expect(Report::DiskDeleted { disk: image }).await;
    site.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;

    assert!(log_in(&hello, &Export { chap_secret: "not-the-secret".into(), ..export.clone() }).await.is_none());
    log_in(&hello, &export).await.unwrap().write(7).await;
    site.close(export.id).await;
    assert!(log_in(&hello, &export).await.is_none());

    site.order_disks(&[DiskOrder::Snapshot { image: snapshot, volume }, DiskOrder::Delete { disk: volume }]);
    site.expect(Report::DiskReady { disk: snapshot, size: DISK_BYTES }).await;
    site.expect(Report::DiskDeleted { disk: volume }).await;
    content[..512].fill(7);
    content.resize(DISK_BYTES.try_into().unwrap(), 0);
    assert!(download(&mut site, snapshot).await.unwrap() == content);
    assert_eq!(site.unclaimed, []);
}

#[tokio::test]
async fn repeated_orders_are_answered_again_and_unlisted_exports_closed() {
    let (mut site, hello) = Site::start(Config::default()).await;
    let (kept, unlisted) = (export(site.volume().await, Holder::Portal), export(site.volume().await, Holder::Portal));
    site.open(&kept).await;
    site.open(&unlisted).await;

    let never_opened = Uuid::new_v4();
    site.reconnect(vec![serve(&kept), ExportOrder::Close { export: never_opened, epoch: 1, fence: None }]).await;
    site.expect(Report::ExportOpen { export: kept.id, epoch: 1 }).await;
    site.expect(Report::ExportClosed { export: never_opened, epoch: 1 }).await;
    eventually("the unlisted export to close", async || log_in(&hello, &unlisted).await.is_none()).await;
    assert!(log_in(&hello, &kept).await.unwrap().reads(FILL).await);

    let (image, never_made) = (Uuid::new_v4(), Uuid::new_v4());
    for _ in 0..2 {
        site.order_disks(&[DiskOrder::Snapshot { image, volume: kept.volume }, DiskOrder::Delete { disk: never_made }]);
        site.expect(Report::DiskReady { disk: image, size: DISK_BYTES }).await;
        site.expect(Report::DiskDeleted { disk: never_made }).await;
    }
}

#[tokio::test]
async fn disks_are_served_and_reports_kept_while_the_site_is_down() {
    let (mut site, hello) = Site::start(Config::default()).await;
    let (export, disk) = (export(site.volume().await, Holder::Portal), Uuid::new_v4());
    site.open(&export).await;

    site.board.down.store(true, SeqCst);
    site.order_disks(&[DiskOrder::Delete { disk }]);
    site.hang_up();
    eventually("a second try to report", async || site.board.refused_reports.load(SeqCst) >= 2).await;
    assert!(log_in(&hello, &export).await.unwrap().reads(FILL).await);

    site.board.down.store(false, SeqCst);
    site.reconnect(vec![serve(&export)]).await;
    site.expect(Report::DiskDeleted { disk }).await;
    site.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;
}

#[tokio::test]
async fn a_stop_saves_writes_and_reports_nothing_closed() {
    let (mut site, before) = Site::start(Config::default()).await;
    let export = export(site.volume().await, Holder::Portal);
    site.open(&export).await;
    let mut session = log_in(&before, &export).await.unwrap();
    session.write(9).await;
    let mut stalled = site.stream(upload(Uuid::new_v4(), DISK_BYTES)).await;
    stalled.write_all(&[1; 512]).await.unwrap();
    site.stop_provisioner().await;
    drop(session);

    site.start_provisioner();
    let after = site.reconnect(vec![serve(&export)]).await;
    site.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;
    assert_eq!((after.id, &site.unclaimed[..]), (before.id, &[][..]));
    assert!(log_in(&after, &export).await.unwrap().reads(9).await);
}

#[tokio::test]
async fn a_volume_has_one_export_and_the_next_opens_when_it_closes() {
    let (mut site, _) = Site::start(Config::default()).await;
    let volume = site.volume().await;
    let [first, second, third] = [Holder::Simulated, Holder::Portal, Holder::Simulated].map(|it| export(volume, it));
    site.open(&first).await;
    site.order_exports(&[serve(&second)]);
    assert!(site.failure(second.id).await.contains("already has a writer"));
    site.order_exports(&[ExportOrder::Close { export: first.id, epoch: 1, fence: None }]);
    site.expect(Report::ExportOpen { export: second.id, epoch: 1 }).await;

    site.order_exports(&[serve(&third), ExportOrder::Close { export: second.id, epoch: 1, fence: None }]);
    site.expect(Report::ExportOpen { export: third.id, epoch: 1 }).await;
}

#[tokio::test]
async fn a_stalled_upload_delays_nothing_and_yields_to_a_delete() {
    let (mut site, _) = Site::start(Config::default()).await;
    let image = Uuid::new_v4();
    let mut stalled = site.stream(upload(image, DISK_BYTES)).await;
    stalled.write_all(&[1; 512]).await.unwrap();
    site.volume().await;

    site.order_disks(&[DiskOrder::Delete { disk: image }]);
    site.expect(Report::DiskDeleted { disk: image }).await;
    assert!(reply(&mut stalled).await.unwrap_err().contains("deleted"));
    assert!(download(&mut site, image).await.unwrap_err().contains("no image"));
}

#[tokio::test]
async fn an_upload_whose_answer_was_lost_is_answered_again_but_only_for_its_own_file() {
    let (mut site, _) = Site::start(Config::default()).await;
    let image = Uuid::new_v4();
    for (offset, rest, is_stored) in [(0, &[1; 512][..], true), (512, &[], true), (512, &[2], false), (0, &[2], false)]
    {
        let options = UploadOptions { offset, source: Some("v1".into()), ..UploadOptions::default() };
        let job = UploadJob { image, bytes: Some(rest.len() as u64), options, ..UploadJob::default() };
        let mut stream = site.stream(StreamJob::Upload(job)).await;
        stream.write_all(rest).await.unwrap();
        assert_eq!(reply(&mut stream).await.is_ok(), is_stored);
    }
    assert_eq!(download(&mut site, image).await.unwrap(), [1; 512]);
}

#[tokio::test]
async fn what_cannot_be_done_is_refused_with_the_reason() {
    let (mut site, _) = Site::start(Config::default()).await;
    let (volume, missing) = (Uuid::new_v4(), Uuid::new_v4());
    site.order_disks(&[DiskOrder::Clone { volume, image: missing, size: None }]);
    assert!(site.failure(volume).await.contains("no image"));

    let (lost, node) = (export(missing, Holder::Simulated), export(site.volume().await, Holder::Node(host(1, 100))));
    site.order_exports(&[serve(&lost), serve(&node)]);
    assert!(site.failure(lost.id).await.contains("no volume"));
    assert!(site.failure(node.id).await.contains("set `leg` in the [provisioner] table"));
    assert!(reply(&mut site.stream(StreamJob::Tunnel { export: node.id }).await).await.is_err());
    site.close(node.id).await;

    let mut short = site.stream(upload(missing, DISK_BYTES)).await;
    short.shutdown().await.unwrap();
    assert!(reply(&mut short).await.unwrap_err().contains("ended before"));

    // The reply does not wait for the rest of a file that is already known to be wrong.
    let mut foreign = site.stream(upload(missing, 1 << 30)).await;
    foreign.write_all(&b"PK\x03\x04".repeat(1 << 19)).await.unwrap();
    assert!(reply(&mut foreign).await.unwrap_err().contains("zip"));
}

#[tokio::test]
async fn the_advertised_portal_is_what_the_site_is_told() {
    let config = Config { portal_advertise: Some("disks.example:3260".into()), ..Config::default() };
    assert_eq!(Site::start(config).await.1.portal, "disks.example:3260");
}

#[test]
fn a_leg_needs_ipxe() {
    let data = tempfile::tempdir().unwrap();
    let leg = Some(LegConfig::Trunk { interface: "unused0".into() });
    let config = Config { leg, without_stage: true, ipxe_dir: data.path().into(), ..Config::default() };
    let error = Provisioner::open(data.path(), config, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    assert!(error.err().unwrap().to_string().contains("install the ipxe package"));
}

#[tokio::test]
async fn a_crash_of_the_host_interrupts_an_export_until_its_epoch_rises() {
    let (mut site, _) = Site::start(Config::default()).await;
    let export = export(site.volume().await, Holder::Portal);
    site.open(&export).await;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let mark = site.data.path().join(format!("disks/disks/{}.1.{}", export.volume, boot.trim()));
    assert!(mark.exists());
    site.stop_provisioner().await;
    // As if the writer had not closed, in an earlier boot.
    std::fs::write(mark.with_extension(Uuid::nil().to_string()), "").unwrap();

    site.start_provisioner();
    let hello = site.reconnect(vec![serve(&export)]).await;
    site.expect(Report::ExportInterrupted { export: export.id, epoch: 1 }).await;
    assert!(log_in(&hello, &export).await.is_none());
    site.order_exports(&[serve(&Export { epoch: 2, ..export.clone() })]);
    site.expect(Report::ExportOpen { export: export.id, epoch: 2 }).await;
    assert!(log_in(&hello, &export).await.unwrap().reads(FILL).await);
}
