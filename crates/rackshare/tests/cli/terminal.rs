//! What differs on a terminal: questions, colour and the console's raw mode.

use crate::common::{Site, eventually};
use crate::login::{HTTPS, newcomer};
use crate::text;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};
use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

struct Terminal {
    keyboard: File,
    device: File,
    child: Child,
    screen: Vec<u8>,
}

impl Terminal {
    fn run(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap());
        let end = || device.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { keyboard: master.into(), device, child, screen: Vec::new() }
    }

    /// Types `keys` once the screen shows `prompt`.
    #[track_caller]
    fn answer(&mut self, prompt: &str, keys: &str) {
        eventually(&format!("the screen shows {prompt:?}"), 60, || {
            // It ends in "would block", having read what there is.
            let _ = self.keyboard.read_to_end(&mut self.screen);
            text(&self.screen).contains(prompt).then_some(())
        });
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Also checks that the terminal is left usable.
    #[track_caller]
    fn exit_code(&mut self) -> Option<i32> {
        let status = eventually("the command ends", 60, || self.child.try_wait().unwrap());
        assert!(tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        status.code()
    }
}

#[test]
fn login_asks_about_the_certificate_and_hides_the_token() {
    let site = Site::configured(HTTPS);
    let user = newcomer(&site);
    let mut declined = Terminal::run(user.command(&format!("login {}", site.url())));
    declined.answer("[y/N]", "\n");
    assert_eq!(declined.exit_code(), Some(1));

    let mut terminal = Terminal::run(user.command(&format!("login {}", site.url())));
    terminal.answer(&site.settings["RACKSHARE_FINGERPRINT"], "y\n");
    terminal.answer("token:", &format!("{}\n", site.token()));
    terminal.answer("Logged in", "");
    assert_eq!(terminal.exit_code(), Some(0));
    assert!(!text(&terminal.screen).contains(site.token()));
    user.ok("whoami");
}

#[test]
fn enabling_asks_first() {
    let site = Site::with_nodes(1);
    site.ok("node disable n1");
    for (keys, code) in [("n\n", 1), ("y\n", 0)] {
        assert_eq!(site.json("node show n1")["state"], "unmanaged");
        let mut terminal = Terminal::run(site.command("node enable n1"));
        terminal.answer("Enable 1 node?", keys);
        assert_eq!(terminal.exit_code(), Some(code));
    }
    site.await_state("n1", "free");
    let mut list = Terminal::run(site.command("node list"));
    list.answer("\x1b[32mfree", "");
    assert_eq!(list.exit_code(), Some(0));
}

#[test]
fn maintenance_lists_whom_it_affects_and_asks_first() {
    let site = Site::with_nodes(1);
    site.project("physics").ok("lease create run1 --nodes 1 --for 1h");
    for (keys, code) in [("n\n", 1), ("y\n", 0)] {
        assert_eq!(site.json("maintenance list"), serde_json::json!([]));
        let mut terminal = Terminal::run(site.command("node maintain n1 --reason fan"));
        terminal.answer("Go ahead?", keys);
        assert!(text(&terminal.screen).contains("run1"));
        assert_eq!(terminal.exit_code(), Some(code));
    }
    site.await_state("n1", "maintenance");
    site.assert_sound();
}

#[test]
fn a_console_restores_the_terminal_however_it_ends() {
    let site = Site::with_nodes(1);
    let physics = site.project("physics");
    physics.ok("lease create a --node n1 --for 1h --wait");
    physics.ok("node power n1 on");
    let open = || {
        let mut terminal = Terminal::run(physics.command("node console n1"));
        terminal.answer("Ctrl-]", "");
        assert!(!tcgetattr(&terminal.device).unwrap().local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG));
        terminal
    };
    let [mut escaped, mut signalled, mut ended] = [open(), open(), open()];
    escaped.answer("", "knock");
    escaped.answer("knock", "\x1d");
    kill_process(Pid::from_child(&signalled.child), Signal::TERM).unwrap();
    assert_eq!((escaped.exit_code(), signalled.exit_code()), (Some(0), Some(1)));
    physics.ok("lease end a");
    assert_eq!(ended.exit_code(), Some(1));
}
