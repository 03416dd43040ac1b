//! Images and volumes.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::provisioning::describe_export;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::provisioning::VOLUME_LUN;
use rackshare_api::request::{ImageUpdate, NewImage, NewSnapshot, NewVolume, Rollback, VolumeAttachment, VolumeUpdate};
use rackshare_api::view::{Disk, Page, VolumeExport};
use rackshare_core::model::{self, DiskKind, ExportState, Role};
use rackshare_core::{Actor, ExportId, Secret, State, Txn};
use std::sync::Arc;
use std::time::Duration;
use utoipa_axum::routes;

/// Long enough for a node that has the volume to shut down.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(90);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_images, create_image))
        .routes(routes!(show_image, update_image, delete_image))
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(show_volume, update_volume, delete_volume))
        .routes(routes!(share_image, unshare_image))
        .routes(routes!(roll_back_volume))
        .routes(routes!(attach_volume))
        .routes(routes!(detach_volume))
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

/// The caller's images, those shared with it, and public ones.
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

/// Changes an image's name or user, or whether it is public.
#[utoipa::path(patch, path = "/v1/images/{image}", request_body = ImageUpdate, responses((status = OK, body = Disk)))]
async fn update_image(Path(image): Path<String>, call: Call<ImageUpdate>) -> Answer {
    change(call, StatusCode::OK, move |txn, actor, body| txn.update_image(actor, &image, &body)).await
}

/// Deletes an image. Its clones are not affected.
#[utoipa::path(delete, path = "/v1/images/{image}", responses((status = NO_CONTENT)))]
async fn delete_image(Path(image): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_disk(actor, DiskKind::Image, &image)).await
}

/// Lets another project clone and export an image. For the owning project's admins.
#[utoipa::path(put, path = "/v1/images/{image}/shares/{project}", responses((status = OK, body = Disk)))]
async fn share_image(Path((image, project)): Path<(String, String)>, call: Call) -> Answer {
    change(call, StatusCode::OK, move |txn, actor, ()| txn.share_image(actor, &image, &project, true)).await
}

/// Ends a share. The other project keeps the clones that it has made. For the owning project's admins.
#[utoipa::path(delete, path = "/v1/images/{image}/shares/{project}", responses((status = OK, body = Disk)))]
async fn unshare_image(Path((image, project)): Path<(String, String)>, call: Call) -> Answer {
    change(call, StatusCode::OK, move |txn, actor, ()| txn.share_image(actor, &image, &project, false)).await
}

/// The caller's volumes.
#[utoipa::path(get, path = "/v1/volumes", params(Paging), responses((status = OK, body = Page<Disk>)))]
async fn list_volumes(caller: Caller, Query(paging): Query<Paging>) -> Answer {
    list(caller, &paging, DiskKind::Volume)
}

/// Clones an image, copying no data, or makes a blank volume.
#[utoipa::path(post, path = "/v1/volumes", request_body = NewVolume, responses((status = CREATED, body = Disk)))]
async fn create_volume(call: Call<NewVolume>) -> Answer {
    change(call, StatusCode::CREATED, |txn, actor, body| txn.create_volume(actor, &body)).await
}

/// One volume. With `If-None-Match` and `Prefer: wait=SECONDS`, it answers when the volume differs.
#[utoipa::path(get, path = "/v1/volumes/{volume}", responses((status = OK, body = Disk), (status = NOT_MODIFIED)))]
async fn show_volume(caller: Caller, Path(volume): Path<String>) -> Answer {
    show(caller, &volume, DiskKind::Volume).await
}

/// Renames a volume, or grows it, also while a node has it. It is `changing` until it has grown.
#[utoipa::path(patch, path = "/v1/volumes/{volume}", request_body = VolumeUpdate, responses((status = OK, body = Disk)))]
async fn update_volume(Path(volume): Path<String>, call: Call<VolumeUpdate>) -> Answer {
    change(call, StatusCode::OK, move |txn, actor, body| txn.update_volume(actor, &volume, &body)).await
}

/// Gives a volume that nothing uses the content of one of its snapshots. It is `changing` until that is done.
#[utoipa::path(post, path = "/v1/volumes/{volume}/rollback", request_body = Rollback, responses((status = ACCEPTED, body = Disk)))]
async fn roll_back_volume(Path(volume): Path<String>, call: Call<Rollback>) -> Answer {
    change(call, StatusCode::ACCEPTED, move |txn, actor, body| txn.roll_back_volume(actor, &volume, &body)).await
}

/// Makes a volume a further disk of held nodes: of one that writes it, or of many that read it.
#[utoipa::path(post, path = "/v1/volumes/{volume}/attachments", request_body = VolumeAttachment, responses((status = ACCEPTED, body = Disk)))]
async fn attach_volume(Path(volume): Path<String>, call: Call<VolumeAttachment>) -> Answer {
    change(call, StatusCode::ACCEPTED, move |txn, actor, body| txn.attach_volume(actor, &volume, &body)).await
}

/// Takes a data volume from a node at once, mounted or not.
#[utoipa::path(delete, path = "/v1/volumes/{volume}/attachments/{node}", responses((status = ACCEPTED, body = Disk)))]
async fn detach_volume(Path((volume, node)): Path<(String, String)>, call: Call) -> Answer {
    change(call, StatusCode::ACCEPTED, move |txn, actor, ()| txn.detach_volume(actor, &volume, &node)).await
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
    match (&export.failure, export.provisioner.map(|id| &state.provisioners[id])) {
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

/// Ends a volume's export, detaches it from all nodes, or shuts down the node that runs from it.
#[utoipa::path(post, path = "/v1/volumes/{volume}/release", responses((status = ACCEPTED, body = Disk)))]
async fn release_volume(Path(volume): Path<String>, call: Call) -> Answer {
    change(call, StatusCode::ACCEPTED, move |txn, actor, ()| txn.release_volume(actor, &volume)).await
}
