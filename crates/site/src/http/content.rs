//! Images' bytes. They pass through to the provisioner, and are never stored or parsed here.

use super::Routes;
use super::call::{Answer, Caller, json, linger};
use crate::provisioning::reply;
use crate::{Failure, views};
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Path;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use rackshare_api::provisioning::StreamJob;
use rackshare_api::view::Disk;
use rackshare_core::DiskId;
use rackshare_core::model::{DiskKind, DiskState, Role};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

const UPLOAD_SILENCE: Duration = Duration::from_secs(120);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(upload_image, download_image))
}

/// The image's size. The provisioner can answer before it has everything, if it fails.
async fn splice(caller: &Caller, image: DiskId, bytes: u64, body: &mut BodyDataStream) -> Result<u64, Failure> {
    let stream = caller.site.link.open(StreamJob::Upload { image: image.0, bytes }).await?;
    let (from, mut to) = tokio::io::split(stream);
    let mut from = BufReader::new(from);
    let send = async {
        loop {
            match tokio::time::timeout(UPLOAD_SILENCE, body.next()).await {
                Ok(Some(Ok(chunk))) if to.write_all(&chunk).await.is_ok() && to.flush().await.is_ok() => {}
                // It has all, or has hung up. Either way its reply says how things stand.
                Ok(Some(Ok(_)) | None) => return std::future::pending().await,
                Ok(Some(Err(_))) | Err(_) => return Failure::invalid("the upload broke off"),
            }
        }
    };
    tokio::select! {
        size = reply(&mut from) => size,
        failure = send => Err(failure),
        () = caller.until_denied(|_, _| true) => Err(Failure::conflict("the token was revoked during the upload")),
    }
}

/// Takes an image's content, raw or qcow2, and answers when it is stored. If that fails, the image is deleted.
#[utoipa::path(put, path = "/v1/images/{image}/content", request_body(content_type = "application/octet-stream"), responses((status = OK, body = Disk)))]
async fn upload_image(caller: Caller, Path(image): Path<String>, body: Body) -> Answer {
    let image = caller.state.own_disk(&caller.actor, DiskKind::Image, &image, Role::Member)?;
    if image.public {
        caller.actor.require_operator()?;
    }
    if image.state != DiskState::Uploading {
        return Err(Failure::conflict(format!(
            "the image {} has its content, and never changes; import another",
            image.name
        )));
    }
    let bytes = body.size_hint().exact().ok_or_else(|| Failure::invalid("an upload needs a Content-Length"))?;
    let id = image.id;
    // A task of its own, so that the image is deleted also when the client hangs up.
    let upload = tokio::spawn(async move {
        let mut body = body.into_data_stream();
        let size = splice(&caller, id, bytes, &mut body).await;
        linger(body);
        let outcome = size.clone().map_err(|failure| failure.to_string());
        let noted = caller.site.engine.write(move |txn| {
            txn.disk_made(id, outcome);
            Ok(())
        });
        noted.await?;
        size?;
        let state = caller.site.engine.snapshot();
        json(&views::disk(&state, &caller.actor, &*state.find_disk(&caller.actor, DiskKind::Image, &id.to_string())?))
    });
    upload.await.map_err(|_| Failure::Bug)?
}

/// An image's raw bytes.
#[utoipa::path(get, path = "/v1/images/{image}/content", responses((status = OK, content_type = "application/octet-stream")))]
async fn download_image(caller: Caller, Path(image): Path<String>) -> Answer {
    let credentials = caller.credentials.clone();
    let noted = caller.site.engine.write(move |txn| {
        let image = credentials.sign_in(txn).and_then(|actor| txn.readable_image(&actor, &image))?;
        // A public image's owner is not told who uses it.
        txn.log((!image.public).then_some(image.project), "image.export", &image.name, "");
        Ok(image.id)
    });
    let image: DiskId = noted.await?;
    let mut stream = caller.site.link.open(StreamJob::Download { image: image.0 }).await?;
    let size = reply(&mut stream).await?;
    let content = ReaderStream::with_capacity(stream.take(size), 1 << 20).take_until(caller.until_denied(|_, _| true));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], [(CONTENT_LENGTH, size)], Body::from_stream(content))
        .into_response())
}
