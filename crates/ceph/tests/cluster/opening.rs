//! What an operator is told at start.

use crate::rig::Rig;
use rackshare_ceph::{CephConfig, CephStore, OpenError};
use rackshare_disk::Error;
use std::net::TcpListener;

#[test]
fn each_wrong_setting_is_named() {
    let rig = Rig::new();
    let refusal = |change: fn(&mut CephConfig)| {
        let mut config = rig.config.clone();
        change(&mut config);
        CephStore::open(&config, rig.scratch()).err().unwrap()
    };
    assert!(matches!(refusal(|it| it.conf.push("none")), OpenError::File { key: "conf", .. }));
    assert!(matches!(refusal(|it| it.keyring = Some(it.conf.join("none"))), OpenError::File { key: "keyring", .. }));
    assert!(matches!(refusal(|it| it.user = "nobody".into()), OpenError::Refused(_)));
    assert!(matches!(refusal(|it| it.pool = "none".into()), OpenError::NoPool(_)));
    assert!(matches!(refusal(|it| it.namespace = Some("none".into())), OpenError::NoNamespace(_)));
    assert!(toml::from_str::<CephConfig>("pool = 'rbd'\ncache_mb = 1").is_err());

    rig.rados(&["setomapval", "rackshare.catalog", "store", r#"{"format": 2}"#]);
    assert!(matches!(refusal(|_| ()), OpenError::Store(Error::UnknownFormat(2))));
    assert_eq!(rig.rados(&["listomapkeys", "rackshare.catalog"]), "store\n");
}

#[test]
fn a_silent_cluster_is_given_up() {
    let (mut rig, monitor) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    rig.config.conf = rig.scratch().join("silent.conf");
    let conf = format!("[global]\nmon_host = v2:{}\nlog_file = /dev/null\n", monitor.local_addr().unwrap());
    std::fs::write(&rig.config.conf, conf).unwrap();
    assert!(matches!(CephStore::open(&rig.config, rig.scratch()), Err(OpenError::Unreachable)));
}
