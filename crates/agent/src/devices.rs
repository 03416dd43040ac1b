//! Gives each device its driver, now or whenever it appears, brings NICs up, and watches the power button.

use crate::init::say;
use crate::network::interface;
use crate::{modules, sysfs};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::system::{RebootCommand, reboot};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// With no device appearing for this long, all are taken to be there.
const QUIET: Duration = Duration::from_millis(300);
/// Some controllers take minutes to start.
const PATIENCE: Duration = Duration::from_secs(300);
const KERNEL_EVENTS: u32 = 1;
/// An input event's type and code, `EV_KEY` and `KEY_POWER`, and the value for a press.
const POWER_PRESSED: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];

pub(crate) struct Devices {
    modules: modules::Index,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// Modaliases and input devices.
    seen: BTreeSet<String>,
    /// Those that are up, and since when.
    nics: BTreeMap<String, Instant>,
    jobs: usize,
    last_change: Instant,
}

impl Devices {
    pub(crate) fn watch(modules: modules::Index) -> io::Result<&'static Self> {
        let events = rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::KOBJECT_UEVENT))?;
        sockopt::set_socket_recv_buffer_size_force(&events, 16 << 20)?;
        rustix::net::bind(&events, &SocketAddrNetlink::new(0, KERNEL_EVENTS))?;
        let state = State { seen: BTreeSet::new(), nics: BTreeMap::new(), jobs: 0, last_change: Instant::now() };
        let devices: &Self = Box::leak(Box::new(Self { modules, state: Mutex::new(state), changed: Condvar::new() }));
        devices.start(|| devices.scan());
        thread::spawn(move || {
            let mut event = [0; 8192];
            loop {
                match rustix::io::read(&events, &mut event) {
                    Ok(length) => devices.on_event(&String::from_utf8_lossy(&event[..length])),
                    Err(Errno::NOBUFS) => devices.scan(),
                    Err(_) => {}
                }
            }
        });
        Ok(devices)
    }

    pub(crate) fn nics(&self) -> BTreeMap<String, Instant> {
        self.state().nics.clone()
    }

    /// Waits until every driver has found its devices.
    pub(crate) fn settle(&self) -> anyhow::Result<()> {
        loop {
            let waited = self.changed.wait_timeout_while(self.state(), PATIENCE, |state| state.jobs > 0);
            let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            anyhow::ensure!(!wait.timed_out(), "a driver has not started its device in {PATIENCE:?}; see the console");
            let Some(rest) = QUIET.checked_sub(state.last_change.elapsed()) else { return Ok(()) };
            drop(state);
            thread::sleep(rest);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// On a thread of its own, so that a slow controller delays no NIC.
    fn start(&'static self, job: impl FnOnce() + Send + 'static) {
        self.state().jobs += 1;
        thread::spawn(move || {
            job();
            let mut state = self.state();
            state.jobs -= 1;
            state.last_change = Instant::now();
            self.changed.notify_all();
        });
    }

    fn scan(&'static self) {
        let devices = sysfs::children("/sys/bus").into_iter().flat_map(|bus| sysfs::children(bus.join("devices")));
        for device in devices.chain(sysfs::children("/sys/class/input")) {
            self.on_modalias(&sysfs::text(device.join("modalias")));
        }
        sysfs::children("/sys/class/net").iter().for_each(|nic| self.on_nic(sysfs::name(nic)));
        sysfs::children("/dev/input").iter().for_each(|input| self.on_input(&sysfs::name(input)));
    }

    fn on_event(&'static self, event: &str) {
        if !event.starts_with("add@") {
            return;
        }
        self.state().last_change = Instant::now();
        for field in event.split('\0').filter_map(|field| field.split_once('=')) {
            match field {
                ("MODALIAS", modalias) => self.on_modalias(modalias),
                ("INTERFACE", name) => self.on_nic(name.to_owned()),
                ("DEVNAME", name) => name.strip_prefix("input/").into_iter().for_each(|name| self.on_input(name)),
                _ => {}
            }
        }
    }

    fn on_modalias(&'static self, modalias: &str) {
        if self.state().seen.insert(modalias.to_owned()) {
            let drivers = self.modules.drivers(modalias);
            if !drivers.is_empty() {
                self.start(move || drivers.into_iter().for_each(|driver| _ = self.modules.load(driver)));
            }
        }
    }

    fn on_nic(&'static self, name: String) {
        let nic = Path::new("/sys/class/net").join(&name);
        if nic.join("device").exists() {
            self.start(move || match interface::bring_up(&name) {
                Ok(()) if sysfs::number(nic.join("type")) == Some(libc::ARPHRD_ETHER) => {
                    _ = self.state().nics.insert(name, Instant::now())
                }
                Ok(()) => {}
                Err(error) => say(format_args!("cannot bring {name} up: {error}")),
            });
        }
    }

    fn on_input(&self, name: &str) {
        if name.starts_with("event") && self.state().seen.insert(name.to_owned()) {
            let path = format!("/dev/input/{name}");
            thread::spawn(move || power_off_on_press(File::open(path)?));
        }
    }
}

fn power_off_on_press(mut input: File) -> io::Result<()> {
    let mut event = [0; size_of::<libc::input_event>()];
    while !event.ends_with(&POWER_PRESSED) {
        input.read_exact(&mut event)?;
    }
    say("powering off");
    Ok(reboot(RebootCommand::PowerOff)?)
}
