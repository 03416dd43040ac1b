//! A machine's BMC: OpenIPMI's `ipmi_sim`, wired to the chassis and to the serial port.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use secrecy::ExposeSecret;

use crate::Machine;
use crate::error::{During, LabError};
use crate::process::{Daemon, PATIENCE};

const CONTROLLER: &str = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n";

pub(crate) struct Bmc {
    pub(crate) process: Daemon,
    /// The BMC connects here once for each request to the chassis.
    pub(crate) chassis_requests: TcpListener,
    pub(crate) serial: TcpStream,
}

pub(crate) fn start(machine: &Machine, run: &Path, log: &Path) -> Result<Bmc, LabError> {
    let (chassis_requests, chassis_port) = listen()?;
    let (serial_listener, serial_port) = listen()?;
    serial_listener.set_nonblocking(true).during("listen for the BMC")?;

    let relay =
        format!(r#"exec 3<>/dev/tcp/127.0.0.1/{chassis_port} && echo "$*" >&3 && read -r line <&3 && echo "$line""#);
    for (name, text) in [("chassis", &*relay), ("bmc.emu", CONTROLLER), ("bmc.conf", &config(machine, serial_port))] {
        let path = run.join(name);
        fs::write(&path, text).on_path("write", &path)?;
    }
    let mut command = Command::new("ipmi_sim");
    let mut process =
        Daemon::start(command.current_dir(run).args(["-n", "-c", "bmc.conf", "-f", "bmc.emu", "-s", "."]), log)?;
    let (serial, _) = process.wait_for(PATIENCE, || serial_listener.accept().ok())?;
    process.wait_for(PATIENCE, || is_udp_port_bound(machine.bmc.port()).then_some(()))?;
    Ok(Bmc { process, chassis_requests, serial })
}

fn config(machine: &Machine, serial_port: u16) -> String {
    let Machine { name, bmc, bmc_user, bmc_password, .. } = machine;
    let (host, port, password) = (bmc.ip(), bmc.port(), bmc_password.expose_secret());
    // Without a history, ipmi_sim stops reading the serial port when a client dies with output pending, and may
    // not start again. The size is token: nothing reads it.
    format!(
        r#"name "{name}"
set_working_mc 0x20
startlan 1
  addr {host} {port}
  priv_limit admin
  allowed_auths_admin md5
  guid {port:032x}
endlan
user 2 true "{bmc_user}" "{password}" admin 32 md5
chassis_control "bash chassis"
sol "tcp:127.0.0.1:{serial_port}" 115200 history=16
"#
    )
}

fn listen() -> Result<(TcpListener, u16), LabError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during("listen for the BMC")?;
    let port = listener.local_addr().during("listen for the BMC")?.port();
    Ok((listener, port))
}

fn is_udp_port_bound(port: u16) -> bool {
    fs::read_to_string("/proc/self/net/udp").is_ok_and(|table| table.contains(&format!(":{port:04X} 00000000:0000")))
}
