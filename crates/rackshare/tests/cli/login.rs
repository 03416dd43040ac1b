//! The saved profile, and pinning a certificate.

use crate::common::{Site, User};
use crate::{run_with_input, site_on_a_fixed_port, text};
use rustix::process::Signal;
use std::os::unix::fs::MetadataExt;

pub(crate) const HTTPS: &str = "[tls]\nalways = true\n";

/// Somebody with no variables set.
pub(crate) fn newcomer(site: &Site) -> User {
    User { home: site.home.clone(), settings: Default::default() }
}

#[test]
fn a_login_is_saved_for_its_own_site_alone() {
    let (site, other) = (Site::empty(), Site::empty());
    let user = newcomer(&site);
    let profile = user.home.join(".config/rackshare/profile.toml");
    user.refused("whoami", "rackshare login");
    user.refused(&format!("login {}", site.url()), "--token-stdin");
    user.refused(&format!("login {} --token {}", site.url(), other.token()), "token");
    assert!(!profile.exists());

    let login = user.command(&format!("login {}/ --token-stdin", site.url()));
    assert!(run_with_input(login, &format!("{}\n", site.token())).status.success());
    assert_eq!(profile.metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(user.json("whoami")["operator"], true);
    user.ok(&format!("whoami --url {}", site.url()));
    user.refused(&format!("whoami --url {}", other.url()), "there is no token for");
    assert_eq!(user.json(&format!("whoami --token {}", site.project("physics").token()))["operator"], false);

    user.ok("logout");
    user.refused("whoami", "rackshare login");
    assert!(!std::fs::read_to_string(&profile).unwrap().contains(site.token()));

    std::fs::write(&profile, format!("token = {}", site.token())).unwrap();
    assert!(!user.refused("whoami", "damaged").contains(site.token()));
}

#[test]
fn a_certificate_is_pinned_once_and_a_change_is_refused() {
    let mut site = site_on_a_fixed_port(HTTPS);
    let (user, first) = (newcomer(&site), site.settings["RACKSHARE_FINGERPRINT"].clone());
    let login = |site: &Site| format!("login {} --token {}", site.url(), site.token());
    user.refused(&format!("{} --fingerprint {}", login(&site), "0".repeat(64)), "not the pinned");
    user.refused(&format!("whoami --url {} --token {}", site.url(), site.token()), "rackshare login");
    assert!(text(&user.run(&login(&site)).stderr).contains(&first));
    user.ok("whoami");
    assert_eq!(text(&user.run(&login(&site)).stderr), "");

    site.end(Signal::KILL);
    std::fs::remove_dir_all(site.data()).unwrap();
    site.start_again();
    let second = &site.settings["RACKSHARE_FINGERPRINT"];
    user.refused("whoami", "not the pinned");
    user.refused(&login(&site), "has changed");
    user.ok("logout");
    user.refused(&login(&site), "has changed");
    user.ok(&format!("{} --fingerprint {second}", login(&site)));
    user.ok("whoami");
}
