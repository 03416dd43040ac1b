//! Images and volumes. Their bytes pass through to the provisioner, and are never stored or parsed here.

use super::Routes;
use super::call::{Answer, Call, Caller, json, linger};
use super::paging::Paging;
use crate::provisioning::{describe_export, reply};
use crate::{Failure, views};
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use rackshare_api::provisioning::{StreamJob, VOLUME_LUN};
use rackshare_api::request::{ImageUpdate, NewImage, NewSnapshot, NewVolume};
use rackshare_api::view::{Disk, Page, VolumeExport};
use rackshare_core::model::{self, DiskKind, DiskState, ExportState, Role};
use rackshare_core::{Actor, DiskId, ExportId, Secret, State, Txn};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

const UPLOAD_SILENCE: Duration = Duration::from_secs(120);
/// Long enough for a node that has the volume to shut down.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(90);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_images, create_image))
        .routes(routes!(show_image, update_image, delete_image))
        .routes(routes!(upload_image, download_image))
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(show_volume, delete_volume))
        .routes(routes!(snapshot_volume))
        .routes(routes!(export_volume))
        .routes(routes!(release_volume))
}

fn list(Caller { state, actor, .. }: Caller, paging: &Paging, kind: DiskKind) -> Answer {
    paging.by_name(&state.disks, |disk| disk.kind == kind && actor.sees(disk), |disk| views::disk(&state, &actor, disk))
}

async fn show(caller: Caller, reference: &str, kind: DiskKind) -> Answer {
    caller
        .follow(
            |state, actor| async move { Ok(views::disk(&state, &actor, &*state.find_disk(&actor, kind, reference)?)) },
        )
        .await
}

async fn change<B: Send + 'static>(
    call: Call<B>,
    status: StatusCode,
    command: impl FnOnce(&mut Txn, &Actor, B) -> rackshare_core::Result<Arc<model::Disk>> + Send + 'static,
) -> Answer {
    call.write(status, |txn, actor, body| command(txn, actor, body).map(|disk| views::disk(txn, actor, &disk))).await
}

/// The caller's images, and public ones.
#[utoipa::path(get, path = "/v1/images", params(Paging), responses((status = OK, body = Page<Disk>)))]
async fn list_images(caller: Caller, Query(paging): Query<Paging>) -> Answer {
    list(caller, &paging, DiskKind::Image)
}

/// Begins an image, whose content is uploaded next.
#[utoipa::path(post, path = "/v1/images", request_body = NewImage, responses((status = CREATED, body = Disk)))]
async fn create_image(call: Call<NewImage>) -> Answer {
    change(call, StatusCode::CREATED, |txn, actor, body| txn.create_image(actor, &body)).await
}

/// One image. With `If-None-Match` and `Prefer: wait=SECONDS`, it answers when the image differs.
#[utoipa::path(get, path = "/v1/images/{image}", responses((status = OK, body = Disk), (status = NOT_MODIFIED)))]
async fn show_image(caller: Caller, Path(image): Path<String>) -> Answer {
    show(caller, &image, DiskKind::Image).await
}

/// Changes an image's user, or whether it is public.
#[utoipa::path(patch, path = "/v1/images/{image}", request_body = ImageUpdate, responses((status = OK, body = Disk)))]
async fn update_image(Path(image): Path<String>, call: Call<ImageUpdate>) -> Answer {
    change(call, StatusCode::OK, move |txn, actor, body| txn.update_image(actor, &image, &body)).await
}

/// Deletes an image. Its clones are not affected.
#[utoipa::path(delete, path = "/v1/images/{image}", responses((status = NO_CONTENT)))]
async fn delete_image(Path(image): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_disk(actor, DiskKind::Image, &image)).await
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

/// The caller's volumes.
#[utoipa::path(get, path = "/v1/volumes", params(Paging), responses((status = OK, body = Page<Disk>)))]
async fn list_volumes(caller: Caller, Query(paging): Query<Paging>) -> Answer {
    list(caller, &paging, DiskKind::Volume)
}

/// Clones an image, copying no data.
#[utoipa::path(post, path = "/v1/volumes", request_body = NewVolume, responses((status = CREATED, body = Disk)))]
async fn create_volume(call: Call<NewVolume>) -> Answer {
    change(call, StatusCode::CREATED, |txn, actor, body| txn.create_volume(actor, &body)).await
}

/// One volume. With `If-None-Match` and `Prefer: wait=SECONDS`, it answers when the volume differs.
#[utoipa::path(get, path = "/v1/volumes/{volume}", responses((status = OK, body = Disk), (status = NOT_MODIFIED)))]
async fn show_volume(caller: Caller, Path(volume): Path<String>) -> Answer {
    show(caller, &volume, DiskKind::Volume).await
}

/// Deletes a volume that nothing uses.
#[utoipa::path(delete, path = "/v1/volumes/{volume}", responses((status = NO_CONTENT)))]
async fn delete_volume(Path(volume): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_disk(actor, DiskKind::Volume, &volume)).await
}

/// Makes an image of a volume as it is, copying no data.
#[utoipa::path(post, path = "/v1/volumes/{volume}/snapshots", request_body = NewSnapshot, responses((status = CREATED, body = Disk)))]
async fn snapshot_volume(Path(volume): Path<String>, call: Call<NewSnapshot>) -> Answer {
    change(call, StatusCode::CREATED, move |txn, actor, body| txn.snapshot_volume(actor, &volume, &body)).await
}

/// Serves a volume over iSCSI at the provisioner's portal, until it is released. Asking again gives the same URL.
#[utoipa::path(put, path = "/v1/volumes/{volume}/export", responses((status = OK, body = VolumeExport)))]
async fn export_volume(caller: Caller, Path(volume): Path<String>) -> Answer {
    let (Caller { credentials, .. }, engine) = (&caller, &caller.site.engine);
    let credentials = credentials.clone();
    let id: ExportId = engine
        .write(move |txn| credentials.sign_in(txn).and_then(|actor| Ok(txn.export_volume(&actor, &volume)?.id)))
        .await?;
    let decided = |state: &Arc<State>| {
        state.exports.get(id).is_none_or(|export| export.state >= ExportState::Open || export.failure.is_some())
    };
    let _ = tokio::time::timeout(EXPORT_TIMEOUT, async { engine.watch().wait_for(decided).await.is_ok() }).await;
    let state = engine.snapshot();
    let export = state
        .exports
        .get(id)
        .filter(|export| !export.is_leaving())
        .ok_or_else(|| Failure::conflict("the volume was released meanwhile"))?;
    // The caller's access may have ended during the wait.
    caller.credentials.check(&caller.site, &state)?.require(export.project, Role::Member)?;
    match (&export.failure, state.provisioners.iter().next()) {
        (Some(reason), _) => Err(Failure::Downstream(reason.clone())),
        (None, Some(provisioner)) if export.state == ExportState::Open => {
            let served = describe_export(export, &state, &engine.world.keys);
            let (user, secret, portal, target) =
                (served.chap_user, served.chap_secret, &provisioner.portal, served.target_iqn);
            json(&VolumeExport { url: Secret(format!("iscsi://{user}%{secret}@{portal}/{target}/{VOLUME_LUN}")) })
        }
        (None, _) => Err(Failure::NoProvisioner),
    }
}

/// Ends a volume's export, or shuts down the node that runs from it.
#[utoipa::path(post, path = "/v1/volumes/{volume}/release", responses((status = ACCEPTED, body = Disk)))]
async fn release_volume(Path(volume): Path<String>, call: Call) -> Answer {
    change(call, StatusCode::ACCEPTED, move |txn, actor, ()| txn.release_volume(actor, &volume)).await
}
