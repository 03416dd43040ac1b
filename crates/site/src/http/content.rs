//! Images' bytes. They pass through to the provisioner, and are never stored or parsed here.

use super::Routes;
use super::call::{Answer, Call, Caller, json, linger};
use crate::provisioning::{read_reply, reply};
use crate::{Failure, views};
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Path, Query};
use axum::http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use rackshare_api::content::{IMAGE_SIZE, SPARSE, Upload, UploadOptions};
use rackshare_api::provisioning::{StreamJob, StreamReply, UploadJob};
use rackshare_api::request::NewImage;
use rackshare_api::view::Disk;
use rackshare_core::model::{BootMethod, DiskKind};
use rackshare_core::{DiskId, Txn};
use std::convert::Infallible;
use std::time::Duration;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

const UPLOAD_SILENCE: Duration = Duration::from_secs(120);
/// Well within the time after which an upload expires.
const TOUCH_EVERY: Duration = Duration::from_secs(3600);
const LONGEST_OPTION: usize = 200;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(begin_upload))
        .routes(routes!(show_upload))
        .routes(routes!(upload_image, download_image))
}

fn names_sparse(headers: &HeaderMap, name: HeaderName) -> bool {
    let types = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    types.flat_map(|list| list.split([',', ';'])).any(|kind| kind.trim().eq_ignore_ascii_case(SPARSE))
}

/// The unfinished image that the same request began earlier, or else a new one.
#[utoipa::path(post, path = "/v1/uploads", request_body = NewImage, responses((status = OK, body = Disk)))]
async fn begin_upload(call: Call<NewImage>) -> Answer {
    call.write(StatusCode::OK, |txn, actor, body| txn.begin_upload(actor, &body).map(|it| views::disk(txn, actor, &it)))
        .await
}

/// How much of an image's file has arrived, and how far its conversion is.
#[utoipa::path(get, path = "/v1/images/{image}/upload", responses((status = OK, body = Upload)))]
async fn show_upload(caller: Caller, Path(image): Path<String>) -> Answer {
    let image = caller.state.uploaded_by(&caller.actor, &image)?.id.0;
    match read_reply(&mut caller.site.link.open(&caller.state, StreamJob::AskUpload { image }).await?).await? {
        StreamReply::Upload(upload) => json(&upload),
        other => Err(other.into()),
    }
}

/// The provisioner can answer before it has everything, if it fails.
async fn splice(caller: &Caller, job: UploadJob, body: &mut BodyDataStream) -> Result<StreamReply, Failure> {
    let stream = caller.site.link.open(&caller.state, StreamJob::Upload(job)).await?;
    let (from, mut to) = tokio::io::split(stream);
    let mut from = BufReader::new(from);
    let send = async {
        loop {
            match tokio::time::timeout(UPLOAD_SILENCE, body.next()).await {
                Ok(Some(Ok(chunk))) if to.write_all(&chunk).await.is_ok() && to.flush().await.is_ok() => {}
                // It has all, or has hung up. Either way its reply says how things stand.
                Ok(Some(Ok(_)) | None) => return std::future::pending().await,
                Ok(Some(Err(_))) => return Failure::invalid("the upload broke off; what arrived is kept"),
                Err(_) => return Failure::Later("the upload stalled; what arrived is kept".into()),
            }
        }
    };
    tokio::select! {
        reply = read_reply(&mut from) => reply,
        failure = send => Err(failure),
        () = caller.until_denied(|_, _| true) => Err(Failure::conflict("the token was revoked during the upload")),
    }
}

async fn keep_from_expiring(caller: &Caller, image: DiskId) -> Infallible {
    loop {
        tokio::time::sleep(TOUCH_EVERY).await;
        let touch = move |txn: &mut Txn| {
            txn.touch_upload(image);
            Ok(())
        };
        // If it fails, the next is early enough.
        _ = caller.site.engine.write(touch).await;
    }
}

async fn receive(caller: Caller, job: UploadJob, mut body: BodyDataStream) -> Answer {
    let id = DiskId(job.image);
    let reply = tokio::select! {
        reply = splice(&caller, job, &mut body) => reply,
        never = keep_from_expiring(&caller, id) => match never {},
    };
    linger(body);
    let outcome = reply.clone();
    let settle = move |txn: &mut Txn| {
        match outcome {
            Ok(StreamReply::Stored { size, sha256, system }) => return Ok(txn.upload_stored(id, size, sha256, system)),
            Ok(StreamReply::Failed { reason }) => txn.disk_made(id, Err(reason)),
            _ => txn.touch_upload(id),
        }
        Ok(Ok(()))
    };
    caller.site.engine.write(settle).await?.map_err(Failure::Downstream)?;
    let state = caller.site.engine.snapshot();
    match reply? {
        StreamReply::Stored { .. } => json(&views::disk(
            &state,
            &caller.actor,
            &*state.find_disk(&caller.actor, DiskKind::Image, &id.to_string())?,
        )),
        other => Err(other.into()),
    }
}

/// Takes an image's file, or the rest of it, and answers when it is converted and stored. If the file is refused, the
/// image is deleted. If the transfer breaks, what has arrived is kept.
#[utoipa::path(
    put,
    path = "/v1/images/{image}/content",
    params(UploadOptions),
    request_body(content(("application/octet-stream"), ("application/vnd.rackshare.sparse"))),
    responses((status = OK, body = Disk))
)]
async fn upload_image(
    caller: Caller,
    Path(image): Path<String>,
    Query(options): Query<UploadOptions>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let transfer = caller.site.link.begin_transfer(Some(caller.state.uploaded_by(&caller.actor, &image)?.project))?;
    if [&options.after, &options.source, &options.checksum].into_iter().flatten().any(|it| it.len() > LONGEST_OPTION) {
        return Err(Failure::invalid(format!("after, source and checksum take at most {LONGEST_OPTION} bytes each")));
    }
    let bytes = match names_sparse(&headers, CONTENT_TYPE) {
        true => None,
        false => Some(body.size_hint().exact().ok_or_else(|| Failure::invalid("an upload needs a Content-Length"))?),
    };
    let credentials = caller.credentials.clone();
    let accepted = caller.site.engine.write(move |txn| {
        let image = credentials.sign_in(txn).and_then(|actor| txn.accept_content(&actor, &image))?;
        Ok((image.id, txn.storage_room(image.project), image.boot == BootMethod::Ibft))
    });
    let (image, max_size, uninspected): (DiskId, Option<u64>, bool) = accepted.await?;
    // A task of its own, so that the outcome is noted also when the client hangs up.
    let job = UploadJob { image: image.0, bytes, max_size, options, uninspected };
    let upload = async move { (receive(caller, job, body.into_data_stream()).await, transfer).0 };
    tokio::spawn(upload).await.map_err(|_| Failure::Bug)?
}

/// An image's raw bytes, or with `Accept: application/vnd.rackshare.sparse` all but its zeros.
#[utoipa::path(
    get,
    path = "/v1/images/{image}/content",
    responses((status = OK, content(("application/octet-stream"), ("application/vnd.rackshare.sparse"))))
)]
async fn download_image(caller: Caller, Path(image): Path<String>, headers: HeaderMap) -> Answer {
    let (credentials, transfer) = (caller.credentials.clone(), caller.site.link.begin_transfer(caller.actor.scope)?);
    let noted = caller.site.engine.write(move |txn| {
        let actor = credentials.sign_in(txn)?;
        let image = txn.readable_image(&actor, &image)?;
        // The owner of a shared or public image is not told the names of another project's people.
        let trail = if actor.role_in(image.project).is_some() { Some(image.project) } else { actor.scope };
        txn.log(trail, "image.export", &image.name, "");
        Ok(image.id)
    });
    let (image, sparse): (DiskId, _) = (noted.await?, names_sparse(&headers, ACCEPT));
    let mut stream = caller.site.link.open(&caller.state, StreamJob::Download { image: image.0, sparse }).await?;
    let size = reply(&mut stream).await?;
    let content = ReaderStream::with_capacity(stream, 1 << 20).take_until(caller.until_denied(|_, _| true));
    let content = content.inspect(move |_| _ = &transfer);
    let kind = [(CONTENT_TYPE, if sparse { SPARSE } else { "application/octet-stream" }), (VARY, "accept")];
    let length = (!sparse).then_some([(CONTENT_LENGTH, size)]);
    Ok((kind, [(IMAGE_SIZE, size)], length, Body::from_stream(content)).into_response())
}
