//! E-mail, as the operator's mail server gets it.

use crate::receivers::{Certificate, Message, Receiver};
use crate::site_with_nodes;
use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::NamedTempFile;

fn subjects(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.headers["subject"]).collect()
}

fn recipients(message: &Message) -> Vec<&str> {
    message.envelope.iter().filter_map(|command| command.strip_prefix("RCPT TO:")).collect()
}

#[test]
fn a_project_is_told_of_its_own_leases_start_approaching_end_and_end() {
    let server = Receiver::mail(None);
    let site = site_with_nodes(&server.smtp());
    let (physics, biology) = (site.project("physics"), site.project("biology"));
    physics.ok("subscription create team --email team@example.org");
    biology.ok("subscription create team --email other@example.org");
    site.ok("policy set reminder=1h");
    physics.ok("lease create run --node n1 --for 1h");
    server.await_messages(2);
    physics.ok("lease end run");
    physics.await_sent("team");
    biology.await_sent("team");

    let messages = server.messages();
    assert_eq!(
        subjects(&messages),
        ["has started", "ends soon", "has ended"].map(|what| format!("The lease physics/run {what}"))
    );
    for message in &messages {
        assert_eq!(recipients(message), ["<team@example.org>"]);
        assert_eq!(message.headers["from"], "Rackshare <site@example.org>");
        assert!(message.body.contains("Nodes: n1"), "{}", message.body);
    }
    let way_out = messages[0].body.lines().find_map(|line| line.strip_prefix("  rackshare "));
    physics.ok(way_out.unwrap());
    physics.refused("subscription show team", "there is no");
    site.assert_sound();
}

#[test]
fn a_refused_message_is_sent_again_as_the_same_even_after_a_crash() {
    let server = Receiver::mail(None);
    let mut site = site_with_nodes(&server.smtp());
    let mut physics = site.project("physics");
    server.answer("451 the spool on m4rker is full");
    physics.ok("subscription create team --email team@example.org");
    physics.ok("lease create run --nodes 1 --for 1h");
    assert!(!physics.await_problem("subscription show team", "451").to_string().contains("m4rker"));
    server.await_messages(2);
    site.crash_into(&server.smtp(), &mut physics);
    server.answer("250 taken");
    assert!(physics.await_sent("team")["problem"].is_null());
    let mut ids: Vec<_> = server.messages().into_iter().map(|message| message.headers["message-id"].clone()).collect();
    assert!(ids.len() >= 3);
    ids.dedup();
    assert_eq!(ids.len(), 1);
}

#[test]
fn users_text_adds_no_header_and_no_recipient() {
    let server = Receiver::mail(None);
    let site = site_with_nodes(&server.smtp());
    let physics = site.project("physics");
    let broken = "a@example.org\r\nBcc: b@example.org";
    for (line, text) in [
        ("subscription create x --email", broken),
        ("subscription create x --email", "a@example.org, b@example.org"),
        ("subscription create x --email", "A <a@example.org>"),
        ("subscription create x --email", "a..b@example.org"),
        ("subscription create --email a@example.org", broken),
        ("lease create --nodes 1 --for 1h", broken),
    ] {
        assert_eq!(physics.command(line).arg(text).output().unwrap().status.code(), Some(1), "{line} {text}");
    }
    physics.ok("subscription create team --email o'neil+leases@example.org --on degraded");
    physics.ok("lease create run --node n1 --for 1h --wait");
    let maintain = site.command("node maintain n1 --reason").arg("Bcc: b@example.org").output().unwrap();
    assert!(maintain.status.success());
    let message = &server.await_messages(1)[0];
    assert_eq!(recipients(message), ["<o'neil+leases@example.org>"]);
    assert!(!format!("{:?}", message.headers).contains("b@example.org"));
    assert!(message.body.replace("=\n", "").contains("Bcc: b@example.org"), "{}", message.body);
}

#[test]
fn the_password_is_sent_only_after_starttls_and_is_never_logged() {
    let (certificate, password) = (Certificate::new(), NamedTempFile::new().unwrap());
    std::fs::write(&password, "m4rker\n").unwrap();
    let (plain, secure) = (Receiver::mail(None), Receiver::mail(Some(&certificate)));
    let login = format!("tls = 'starttls'\nuser = 'site'\npassword_file = '{}'", password.path().display());
    let mut site = certificate.trusting_site(&(plain.smtp() + &login));
    let mut physics = site.project("physics");
    physics.ok("subscription create team --email team@example.org");
    physics.ok("lease create run --nodes 1 --for 1h");
    physics.await_problem("subscription show team", "cannot use its mail server");
    assert!(plain.connections() > 0 && plain.messages().is_empty());

    site.crash_into(&(secure.smtp() + &login), &mut physics);
    let credentials = BASE64_STANDARD.encode("\0site\0m4rker");
    assert_eq!(
        secure.await_messages(1)[0].envelope[1..4],
        ["STARTTLS", "EHLO example.org", &format!("AUTH PLAIN {credentials}")]
    );
    physics.await_sent("team");
    site.assert_keeps_no("m4rker");
    site.assert_keeps_no(&credentials);
}

#[test]
fn a_site_without_a_mail_server_says_so() {
    crate::Site::empty().refused("subscription create team --email team@example.org", "[smtp]");
}
