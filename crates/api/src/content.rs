//! An image's bytes, on their way in and out.

use crate::Client;
use crate::client::Result;
use crate::request::NewImage;
use crate::view::Disk;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};
use serde::{Deserialize, Serialize};
use std::io;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

/// The media type of a file that is sent as frames, without its zeros.
pub const SPARSE: &str = "application/vnd.rackshare.sparse";
/// The header that has a downloaded image's size, which a sparse body's length is not.
pub const IMAGE_SIZE: &str = "rackshare-image-size";

/// Where the bytes of an upload belong, and what to do with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct UploadOptions {
    /// Where in the file the body starts: 0, or the bytes received so far. Then `after` or `source` must match too.
    pub offset: u64,
    /// The SHA-256 of the file before `offset`.
    pub after: Option<String>,
    /// Any name that only this version of this file has.
    pub source: Option<String>,
    /// `sha256:HEX` or `sha512:HEX`, which the whole file must have.
    pub checksum: Option<String>,
    /// Take no SHA-256, which is slow for terabytes of zeros.
    pub unhashed: bool,
}

/// Where an upload stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    /// The bytes of the file that are safely stored, and so the offset to go on from.
    pub received: u64,
    /// Of those bytes.
    pub sha256: Option<String>,
    /// As their sender gave it.
    pub source: Option<String>,
    /// What is being done now, if anything.
    pub step: Option<UploadStep>,
    /// How much of that step is done, if that is known.
    pub percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UploadStep {
    Receiving,
    /// For other conversions to end.
    Waiting,
    Verifying,
    Decompressing,
    Converting,
    Storing,
}

impl Client {
    /// The unfinished image that an earlier such request began, or else a new one.
    pub async fn begin_upload(&self, request: &NewImage) -> Result<Disk> {
        self.submit(Method::POST, &["uploads"], request).await
    }

    pub async fn upload(&self, image: Uuid) -> Result<Upload> {
        self.call(Method::GET, &["images", &image.to_string(), "upload"]).await
    }

    /// Sends the rest of a file as [`SPARSE`] frames, and returns the image ready.
    pub async fn send_frames(
        &self,
        image: Uuid,
        options: &UploadOptions,
        frames: impl Stream<Item = io::Result<Vec<u8>>> + Send + 'static,
    ) -> Result<Disk> {
        let request = self.request(Method::PUT, &["images", &image.to_string(), "content"])?.query(options);
        self.decode(self.send(request.header(CONTENT_TYPE, SPARSE).body(Body::wrap_stream(frames))).await?).await
    }

    /// Creates an image from the `bytes` of a file in one go, and returns it ready.
    pub async fn import_image(
        &self,
        request: &NewImage,
        file: impl AsyncRead + Send + 'static,
        bytes: u64,
    ) -> Result<Disk> {
        let image = self.begin_upload(request).await?;
        let upload = self
            .request(Method::PUT, &["images", &image.id.to_string(), "content"])?
            .header(CONTENT_LENGTH, bytes)
            .body(Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 20)));
        self.decode(self.send(upload).await?).await
    }

    /// An image's size, and its raw bytes as [`SPARSE`] frames.
    pub async fn export_image(&self, image: &str) -> Result<(u64, impl Stream<Item = Result<Bytes>> + Unpin + use<>)> {
        let request = self.request(Method::GET, &["images", image, "content"])?.header(ACCEPT, SPARSE);
        let (response, client) = (self.send(request).await?, self.clone());
        let size = response.headers().get(IMAGE_SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
        let size = size.ok_or_else(|| self.foreign("no image size"))?;
        Ok((size, response.bytes_stream().map_err(move |error| client.broken(&error))))
    }
}
