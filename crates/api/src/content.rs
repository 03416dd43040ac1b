//! An image's bytes, on their way in and out.

use crate::Client;
use crate::client::Result;
use crate::request::NewImage;
use crate::view::Disk;
use futures_util::TryStreamExt;
use reqwest::Method;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

impl Client {
    /// Creates an image from the `bytes` of a raw or qcow2 file, and returns it ready. A failure leaves no image.
    pub async fn import_image(
        &self,
        request: &NewImage,
        file: impl AsyncRead + Send + 'static,
        bytes: u64,
    ) -> Result<Disk> {
        let image: Disk = self.submit(Method::POST, &["images"], request).await?;
        let upload = self
            .request(Method::PUT, &["images", &image.id.to_string(), "content"])?
            .header(reqwest::header::CONTENT_LENGTH, bytes)
            .body(reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 20)));
        self.decode(self.send(upload).await?).await
    }

    /// An image's size and raw bytes. Reading fails if the transfer is cut short.
    pub async fn export_image(&self, image: &str) -> Result<(u64, impl AsyncRead + Unpin + use<>)> {
        let response = self.send(self.request(Method::GET, &["images", image, "content"])?).await?;
        let size = response.content_length().unwrap_or_default();
        Ok((size, StreamReader::new(response.bytes_stream().map_err(std::io::Error::other))))
    }
}
