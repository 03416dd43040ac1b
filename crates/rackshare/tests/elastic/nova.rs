//! The Nova connector, against the stand-in.

use crate::openstack::{self, Cloud, HOST, SECRET};
use rackshare_elastic::connector::{Connector, Mark, Member, Settings};
use serde_json::json;
use std::sync::Mutex;

/// There are the hosts n1 and n10, which hold four servers each.
fn with_cloud(secret: &str, test: impl AsyncFnOnce(&dyn Connector, &Mutex<Cloud>)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let ((cloud, auth_url), file) = (openstack::start().await, tempfile::NamedTempFile::new().unwrap());
        ["n1", "n10"].into_iter().for_each(|host| cloud.lock().unwrap().add_host(host));
        std::fs::write(&file, format!("{secret}\n")).unwrap();
        let settings = json!({
            "kind": "nova", "auth_url": auth_url, "credential_id": "ours", "secret_file": file.path(),
            "node_size": {"cpus": 8, "memory_gb": 16},
        });
        test(&*serde_json::from_value::<Settings>(settings).unwrap().open().unwrap(), &cloud).await;
    });
}

pub(crate) fn a_host_is_emptied_by_migration() {
    with_cloud(SECRET, async |nova, cloud| {
        let cloud = || cloud.lock().unwrap();
        for (id, status, host) in [("a", "ACTIVE", "n1"), ("b", "SHUTOFF", "n1"), ("c", "ACTIVE", "n10")] {
            cloud().add_server(id, status, Some(host));
        }
        cloud().add_server("d", "BUILD", None);
        cloud().add_server("e", "SHELVED_OFFLOADED", None);
        let survey = nova.survey().await.unwrap();
        assert_eq!((survey.used, survey.waiting, survey.nodes["n1"].work), (1, 1, 2));

        let n1 = async || nova.survey().await.unwrap().nodes["n1"];
        cloud().token += 1;
        nova.drain("n1").await.unwrap();
        nova.drain("n1").await.unwrap();
        cloud().advance();
        assert_eq!(n1().await.work, 2, "the server that is being built may be bound for it");
        cloud().servers.remove(3);
        assert_eq!(n1().await.work, 1, "it has the disk of the cold migration until that is confirmed");
        nova.drain("n1").await.unwrap();
        assert_eq!(n1().await, Member { mark: Some(Mark::Leaving), ..Member::default() });
        nova.remove("n1").await.unwrap();
        assert_eq!(n1().await.mark, Some(Mark::Away));

        let states = || Vec::from_iter(cloud().servers[..3].iter().map(|it| json!([it[HOST], it["status"]])));
        nova.drain("n10").await.unwrap();
        assert_eq!(states(), ["ACTIVE", "SHUTOFF", "ACTIVE"].map(|status| json!(["n10", status])));
        nova.preempt("n10").await.unwrap();
        assert_eq!(states(), ["SHUTOFF"; 3].map(|status| json!(["n10", status])));
        nova.admit("n1").await.unwrap();
        assert_eq!(n1().await, Member::default());
    });
}

pub(crate) fn what_cannot_be_seen_is_not_taken_for_idle() {
    with_cloud(SECRET, async |nova, cloud| {
        let cloud = || cloud.lock().unwrap();
        cloud().add_server("a", "ACTIVE", Some("n1"));
        assert!(nova.survey().await.is_ok());
        cloud().servers[0].as_object_mut().unwrap().remove(HOST);
        assert!(nova.survey().await.is_err(), "the credential may not see hosts");
        cloud().servers.clear();
        cloud().services[0] = json!({"binary": "nova-compute", "host": "n1", "status": "UNKNOWN"});
        assert!(nova.survey().await.is_err(), "a cell is down");
    });
    with_cloud("a-wrong-secret", async |nova, _| {
        let said = format!("{:#}", nova.survey().await.unwrap_err());
        assert!(said.contains("cannot log in to Keystone") && !said.contains("a-wrong-secret"), "{said}");
    });
}
