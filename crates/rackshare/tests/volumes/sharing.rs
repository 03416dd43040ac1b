//! Images that another project may use.

use crate::common::disks::{export, qemu_io};
use crate::set_up;
use serde_json::json;

#[test]
fn a_shared_image_is_cloned_and_exported_but_not_changed_or_passed_on() {
    let (site, a) = set_up(1);
    let (b, c) = (site.project("b"), site.project("c"));
    a.write("disk.img", vec![5; 1 << 20]);
    a.ok("image import draft disk.img");
    a.ok("image update draft --name tuned");
    b.refused("image show tuned", "there is no image");
    a.refused("image share tuned nobody", "there is no project");

    a.ok("image share tuned c");
    assert_eq!(a.json("image share tuned b")["shared_with"].as_array().unwrap().len(), 2);
    assert_eq!(b.json("image show a/tuned")["shared_with"], json!([]));
    for line in ["image share tuned b", "image update tuned --name mine", "image delete tuned"] {
        c.refused(line, "only the project that owns it");
    }
    b.issue("--role viewer").refused("image export tuned out.img", "only the project");
    b.issue("--name b-secret-name").ok("image export tuned out.img");
    assert!(!a.ok("audit").contains("b-secret-name"));
    b.ok("volume create work --image tuned");
    b.ok("lease create later --nodes 1 --start +1h --for 1h --image tuned");

    a.ok("image unshare tuned b");
    b.refused("volume create again --image tuned", "there is no image");
    b.refused("volume rollback work tuned", "there is no image");
    site.ok("project delete c");
    assert_eq!(a.json("image show tuned")["shared_with"], json!([]));
    a.ok("image delete tuned");
    assert!(qemu_io(&export(&b, "work"), "read -P 5 0 1M"));
    site.assert_sound();
}

#[tokio::test]
async fn one_projects_downloads_leave_room_for_anothers() {
    let (site, a) = set_up(1);
    a.ok("volume create large --size 1G");
    a.ok("volume snapshot large large");
    let get =
        || reqwest::Client::new().get(format!("{}/v1/images/large/content", a.url())).bearer_auth(a.token()).send();
    rackshare_api::crypto_provider();
    let mut unread = Vec::new();
    for _ in 0..8 {
        unread.push(get().await.unwrap().error_for_status().unwrap());
    }
    assert_eq!(get().await.unwrap().status(), 503);
    site.project("b").ok("image export base out.img");
}
