//! Uploads that break. The file comes from a web server that stops halfway, which is when the test steps in.

use crate::common::{RACKSHARE, session::Session};
use crate::web::{Habits, Web};
use crate::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const LENGTH: usize = 2 << 20;
const HALF: usize = 1_000_001;

fn stopping_server() -> Habits {
    Habits { file: content(1, LENGTH), tag: Some("\"v1\""), ranges: true, stops_at: Some(HALF), chunked: false }
}

fn half_done(user: &User, name: &str, web: &Web) -> Session {
    begun(user, name, web, HALF)
}

/// An import of `name` of which so many bytes are saved.
pub(crate) fn begun(user: &User, name: &str, web: &Web, bytes: usize) -> Session {
    let import = Session::start(&mut user.command(&format!("image import {name} {}/latest", web.url)));
    eventually("the bytes have arrived", 60, || {
        let (_, _, body) = http(user, &format!("GET /v1/images/{name}/upload"), "*/*", b"");
        (serde_json::from_slice::<Value>(&body).unwrap()["received"] == bytes).then_some(())
    });
    import
}

fn interrupt(mut import: Session) {
    kill_process(Pid::from_raw(import.pid().try_into().unwrap()).unwrap(), Signal::INT).unwrap();
    assert!(import.outcome(60).unwrap_err().contains("same command"));
}

#[track_caller]
fn assert_holds(user: &User, image: &str, file: &[u8]) {
    assert_eq!(user.json(&format!("image show {image}"))["sha256"], sha256(file));
    assert!(exported(user, image) == file);
}

/// What a command that must succeed remarks.
#[track_caller]
fn remarks(user: &User, line: &str) -> String {
    Session::start(&mut user.command(line)).outcome(120).unwrap()
}

#[test]
fn a_download_that_breaks_goes_on_whatever_its_server_supports() {
    let site = Site::empty();
    let user = site.project("physics");
    for (name, habits, ranges) in [
        ("ranges", stopping_server(), &[HALF][..]),
        ("chunked", Habits { chunked: true, ..stopping_server() }, &[HALF]),
        ("no-ranges", Habits { ranges: false, ..stopping_server() }, &[]),
        ("no-tag", Habits { tag: None, ..stopping_server() }, &[]),
        ("weak-tag", Habits { tag: Some("W/\"v1\""), ..stopping_server() }, &[]),
    ] {
        let web = Web::serve(habits);
        let mut import = half_done(&user, name, &web);
        web.hang_up();
        assert!(import.outcome(120).unwrap().contains("Going on after"), "{name}");
        assert_eq!(web.ranges_served(), ranges, "{name}");
        assert_holds(&user, name, &content(1, LENGTH));
    }
    site.assert_sound();
}

#[test]
fn after_ctrl_c_the_same_bytes_go_on_from_an_address_or_a_file() {
    let site = Site::empty();
    let (user, web) = (site.project("physics"), Web::serve(stopping_server()));
    interrupt(half_done(&user, "a", &web));
    assert_eq!(user.json("image show a")["state"], "uploading");
    assert!(remarks(&user, &format!("image import a {}/latest", web.url)).contains("Going on after"));
    assert_eq!(web.ranges_served(), [HALF]);
    assert_holds(&user, "a", &content(1, LENGTH));

    interrupt(half_done(&user, "b", &Web::serve(stopping_server())));
    user.write("disk.raw", content(1, LENGTH));
    assert!(remarks(&user, "image import b disk.raw").contains("Going on after"));
    assert_holds(&user, "b", &content(1, LENGTH));
    site.assert_sound();
}

#[test]
fn two_files_are_never_mixed() {
    let site = Site::empty();
    let (user, mut other) = (site.project("physics"), content(1, LENGTH));
    other[HALF - 1] ^= 1;

    interrupt(half_done(&user, "file", &Web::serve(stopping_server())));
    for query in ["", "&source=guess", &format!("&after={}", sha256(&other[..HALF]))] {
        let route = format!("PUT /v1/images/file/content?offset={HALF}{query}");
        assert_eq!(http(&user, &route, "*/*", b"the rest").0, 503);
    }
    user.write("other.raw", &other);
    assert!(remarks(&user, "image import file other.raw").contains("begins again"));
    assert_holds(&user, "file", &other);

    for (name, before, after) in [("tagged", Some("\"v1\""), Some("\"v2\"")), ("untagged", None, None)] {
        let web = Web::serve(Habits { tag: before, ..stopping_server() });
        let mut import = half_done(&user, name, &web);
        web.change(|habits| (habits.file, habits.tag) = (other.clone(), after));
        web.hang_up();
        assert!(import.outcome(120).unwrap().contains("begins again"));
        assert_holds(&user, name, &other);
    }
    site.assert_sound();
}

#[test]
fn a_second_sender_takes_over_from_one_that_hangs() {
    let site = Site::empty();
    let (user, web) = (site.project("physics"), Web::serve(stopping_server()));
    let mut first = half_done(&user, "a", &web);
    let route = format!("PUT /v1/images/a/content?offset={HALF}&after={}", sha256(&content(1, HALF)));
    assert_eq!(http(&user, &route, "*/*", &content(1, LENGTH)[HALF..]).0, 200);
    assert!(first.outcome(60).unwrap_err().contains("taken over"));
    assert_holds(&user, "a", &content(1, LENGTH));
    site.assert_sound();
}

#[test]
fn an_upload_rides_through_the_death_of_the_site_and_of_the_provisioner() {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut site = Site::launch(&[RACKSHARE, "serve", "--listen", &address], "external_provisioner = true");
    let (user, operator) = (site.project("physics"), site.issue("--provisioner"));
    let start_provisioner = || Session::start(&mut operator.command("provisioner --data store"));
    let mut provisioner = start_provisioner();
    for victim in ["site", "provisioner"] {
        let web = Web::serve(stopping_server());
        let mut import = half_done(&user, victim, &web);
        if victim == "site" {
            site.end(Signal::KILL);
            site.start_again();
        } else {
            drop(provisioner);
            provisioner = start_provisioner();
        }
        web.go_on();
        import.outcome(180).unwrap();
        assert_eq!(web.ranges_served(), [HALF]);
        assert_holds(&user, victim, &content(1, LENGTH));
    }
    site.assert_sound();
}

#[test]
fn deleting_an_unfinished_image_ends_its_upload_and_frees_its_space() {
    let site = Site::empty();
    let (user, web) = (site.project("physics"), Web::serve(stopping_server()));
    let mut import = half_done(&user, "a", &web);
    user.ok("image delete a");
    assert!(import.outcome(60).unwrap_err().contains("deleted"));
    await_no_uploads(&site);
    site.assert_sound();
}
