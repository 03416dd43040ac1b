//! What tenants do with their images and volumes, and what happens to a store that is full or loses a provisioner.

mod attachments;
mod changes;
#[path = "../common/mod.rs"]
mod common;
mod sharing;
mod stores;

use common::{Site, User};

/// With the public image `base`, of 1 MiB.
fn set_up(nodes: u16) -> (Site, User) {
    let site = Site::with_nodes(nodes);
    site.add_image();
    let tenant = site.project("a");
    (site, tenant)
}
