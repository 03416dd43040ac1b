//! A stand-in site that says what a test tells it to, and a provisioner that follows it.

use crate::{DEADLINE, in_time};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use rackshare_api::provisioning::*;
use rackshare_api::{Client, STREAM_PROTOCOL, Secret, Trust};
use rackshare_provisioner::{Config, Provisioner};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) const DISK_BYTES: u64 = 1 << 20;
/// Every byte of a volume from [`Site::volume`].
pub(crate) const FILL: u8 = 0x5a;

pub(crate) type Stream = BufReader<TokioIo<Upgraded>>;

pub(crate) struct Switchboard {
    /// While set, feeds and reports are refused.
    pub(crate) down: AtomicBool,
    pub(crate) refused_reports: AtomicUsize,
    feeds: UnboundedSender<(Hello, UnboundedSender<Work>)>,
    reports: UnboundedSender<Report>,
    streams: UnboundedSender<(Uuid, OnUpgrade)>,
    /// Each scan that is called for, and where its outcome goes. Once nobody waits there, it counts as withdrawn.
    pub(crate) scans: Mutex<HashMap<Uuid, (ScanOrder, UnboundedSender<ScanOutcome>)>>,
}

async fn scan_order(State(board): State<Arc<Switchboard>>, Json(call): Json<ScanCall>) -> Json<ScanOrder> {
    Json(board.scans.lock().unwrap()[&call.id].0.clone())
}

async fn scan_answer(State(board): State<Arc<Switchboard>>, Json(answer): Json<ScanAnswer>) -> Response {
    if board.scans.lock().unwrap()[&answer.call.id].1.send(answer.outcome).is_ok() {
        return StatusCode::NO_CONTENT.into_response();
    }
    board.refused_reports.fetch_add(1, SeqCst);
    let problem = serde_json::json!({"type": "urn:rackshare:not-found", "title": "", "status": 404, "detail": ""});
    (StatusCode::NOT_FOUND, Json(problem)).into_response()
}

async fn work(State(board): State<Arc<Switchboard>>, Json(hello): Json<Hello>) -> Result<Body, StatusCode> {
    if board.down.load(SeqCst) {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    let (feed, mut lines) = unbounded_channel::<Work>();
    _ = board.feeds.send((hello, feed));
    let line = |work| Ok::<_, Infallible>(serde_json::to_string(&work).unwrap() + "\n");
    Ok(Body::from_stream(futures_util::stream::poll_fn(move |task| lines.poll_recv(task).map(|work| work.map(line)))))
}

async fn reports(State(board): State<Arc<Switchboard>>, Json(reports): Json<Vec<Report>>) -> StatusCode {
    if board.down.load(SeqCst) {
        board.refused_reports.fetch_add(1, SeqCst);
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    reports
        .into_iter()
        .filter(|report| !matches!(report, Report::Alive { .. }))
        .for_each(|report| _ = board.reports.send(report));
    StatusCode::NO_CONTENT
}

async fn stream(State(board): State<Arc<Switchboard>>, Path(id): Path<Uuid>, request: Request) -> impl IntoResponse {
    _ = board.streams.send((id, hyper::upgrade::on(request)));
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", STREAM_PROTOCOL)])
}

pub(crate) struct Site {
    pub(crate) board: Arc<Switchboard>,
    pub(crate) data: TempDir,
    /// Received, and not yet expected.
    pub(crate) unclaimed: Vec<Report>,
    client: Client,
    config: Config,
    feed: Option<UnboundedSender<Work>>,
    feeds: UnboundedReceiver<(Hello, UnboundedSender<Work>)>,
    reports: UnboundedReceiver<Report>,
    streams: UnboundedReceiver<(Uuid, OnUpgrade)>,
    running: Option<(CancellationToken, JoinHandle<()>)>,
}

impl Site {
    /// A provisioner that has been told that there is no work.
    pub(crate) async fn start(config: Config) -> (Self, Hello) {
        let (feeds, reports_out, streams) = (unbounded_channel(), unbounded_channel(), unbounded_channel());
        let (down, refused_reports, scans) = Default::default();
        let board = Arc::new(Switchboard {
            down,
            refused_reports,
            feeds: feeds.0,
            reports: reports_out.0,
            streams: streams.0,
            scans,
        });
        let routes = Router::new()
            .route("/v1/provisioner/work", post(work))
            .route("/v1/provisioner/reports", post(reports))
            .route("/v1/provisioner/streams/{id}", get(stream))
            .route("/v1/provisioner/scan-orders", post(scan_order))
            .route("/v1/provisioner/scan-answers", post(scan_answer))
            .with_state(board.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let mut site = Self {
            board,
            data: TempDir::new().unwrap(),
            unclaimed: Vec::new(),
            client: Client::new(&url, &Secret("token".into()), Trust::System).unwrap(),
            config,
            feed: None,
            feeds: feeds.1,
            reports: reports_out.1,
            streams: streams.1,
            running: None,
        };
        site.start_provisioner();
        let hello = site.reconnect(Vec::new()).await;
        (site, hello)
    }

    pub(crate) fn start_provisioner(&mut self) {
        let portal = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let provisioner = Provisioner::open(self.data.path(), self.config.clone(), portal).unwrap();
        let stop = CancellationToken::new();
        let run = provisioner.run(self.client.clone(), stop.clone());
        self.running = Some((stop, tokio::spawn(async { run.await.unwrap() })));
    }

    pub(crate) async fn stop_provisioner(&mut self) {
        let (stop, task) = self.running.take().unwrap();
        stop.cancel();
        in_time("the provisioner to stop", task).await.unwrap();
    }

    pub(crate) fn hang_up(&mut self) {
        self.feed = None;
    }

    /// Ends the feed, and starts the next with these as all the exports there are.
    pub(crate) async fn reconnect(&mut self, exports: Vec<ExportOrder>) -> Hello {
        self.reconnect_with(Work { exports, ..Work::default() }).await
    }

    pub(crate) async fn reconnect_with(&mut self, work: Work) -> Hello {
        self.hang_up();
        let (hello, feed) = in_time("a new feed", self.feeds.recv()).await.unwrap();
        self.feed = Some(feed);
        self.send(Work { complete: true, ..work });
        hello
    }

    pub(crate) fn send(&self, work: Work) {
        self.feed.as_ref().unwrap().send(work).unwrap();
    }

    pub(crate) fn order_disks(&self, disks: &[DiskOrder]) {
        self.send(Work { disks: disks.to_vec(), ..Work::default() });
    }

    pub(crate) fn order_exports(&self, exports: &[ExportOrder]) {
        self.send(Work { exports: exports.to_vec(), ..Work::default() });
    }

    pub(crate) async fn expect(&mut self, report: Report) {
        self.find(&format!("{report:?}"), |seen| (*seen == report).then_some(())).await;
    }

    /// Why the disk or export failed.
    pub(crate) async fn failure(&mut self, id: Uuid) -> String {
        let reason = |report: &Report| match report {
            Report::DiskFailed { disk: failed, reason } | Report::ExportFailed { export: failed, reason, .. } => {
                (*failed == id).then(|| reason.clone())
            }
            _ => None,
        };
        self.find("a failure", reason).await
    }

    pub(crate) async fn launch_failure(&mut self, of: &Export, during: u32) -> String {
        let reason = |report: &Report| match report {
            Report::LaunchFailed { export, attempt, reason } if (*export, *attempt) == (of.id, during) => {
                Some(reason.clone())
            }
            _ => None,
        };
        self.find("a failed launch", reason).await
    }

    pub(crate) async fn find<T>(&mut self, what: &str, matches: impl Fn(&Report) -> Option<T>) -> T {
        loop {
            let found = self.unclaimed.iter().enumerate().find_map(|(index, seen)| Some((index, matches(seen)?)));
            if let Some((index, found)) = found {
                self.unclaimed.remove(index);
                return found;
            }
            let Ok(report) = tokio::time::timeout(DEADLINE, self.reports.recv()).await else {
                panic!("expected {what}, but got only {:#?}", self.unclaimed);
            };
            self.unclaimed.extend(report);
        }
    }

    pub(crate) async fn stream(&mut self, job: StreamJob) -> Stream {
        let id = Uuid::new_v4();
        self.send(Work { streams: vec![StreamOrder { id, job }], ..Work::default() });
        let (dialled, upgrade) = in_time("a stream", self.streams.recv()).await.unwrap();
        assert_eq!(dialled, id);
        BufReader::new(TokioIo::new(upgrade.await.unwrap()))
    }

    pub(crate) async fn image(&mut self, content: &[u8]) -> Uuid {
        let (image, bytes) = (Uuid::new_v4(), content.len() as u64);
        let mut stream = self.stream(upload(image, bytes)).await;
        stream.write_all(content).await.unwrap();
        assert_eq!(reply(&mut stream).await, Ok(bytes));
        image
    }

    pub(crate) async fn volume(&mut self) -> Uuid {
        self.volume_of(&vec![FILL; DISK_BYTES.try_into().unwrap()]).await
    }

    pub(crate) async fn volume_of(&mut self, content: &[u8]) -> Uuid {
        let (volume, image) = (Uuid::new_v4(), self.image(content).await);
        self.order_disks(&[DiskOrder::Clone { volume, image, size: None }]);
        self.expect(Report::DiskReady { disk: volume, size: content.len() as u64 }).await;
        volume
    }

    pub(crate) async fn open(&mut self, export: &Export) {
        self.order_exports(&[serve(export)]);
        self.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;
    }

    pub(crate) async fn close(&mut self, export: Uuid) {
        self.order_exports(&[ExportOrder::Close { export, epoch: 1, fence: None }]);
        self.expect(Report::ExportClosed { export, epoch: 1 }).await;
    }
}

pub(crate) async fn reply(stream: &mut Stream) -> Result<u64, String> {
    let mut line = String::new();
    in_time("a stream's reply", stream.read_line(&mut line)).await.unwrap();
    match serde_json::from_str(&line).unwrap() {
        StreamReply::Done { size } | StreamReply::Stored { size, .. } => Ok(size),
        other => Err(format!("{other:?}")),
    }
}

pub(crate) fn upload(image: Uuid, bytes: u64) -> StreamJob {
    StreamJob::Upload(UploadJob { image, bytes: Some(bytes), ..UploadJob::default() })
}

pub(crate) fn export(volume: Uuid, holder: Holder) -> Export {
    let id = Uuid::new_v4();
    let chap_secret = Uuid::new_v4().simple().to_string()[..16].to_owned();
    Export {
        id,
        volume,
        epoch: 1,
        tenant: Uuid::nil(),
        target_iqn: format!("iqn.2000-01.example:{id}"),
        chap_user: "tenant".into(),
        chap_secret,
        holder,
    }
}

pub(crate) fn serve(export: &Export) -> ExportOrder {
    ExportOrder::Serve(Box::new(export.clone()))
}

pub(crate) fn host(number: u8, vlan: u16) -> Host {
    Host {
        guard: None,
        node: Uuid::from_u128(number.into()),
        name: format!("n{number}"),
        vlan,
        mac: format!("52:54:00:00:00:{number:02x}"),
        address: [198, 18, 1, number].into(),
        initiator_iqn: format!("iqn.2000-01.example:n{number}"),
        netboot: true,
        launch: Default::default(),
        attempt: 1,
        ssh_keys: vec!["ssh-ed25519 AAAA test".into()],
        user: "root".into(),
        user_data: None,
        public: Vec::new(),
    }
}
