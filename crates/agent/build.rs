//! Links the agent statically, so that it runs in any initramfs.
//!
//! Cargo can ask for `crt-static` only for a whole workspace. So the shared libraries that rustc names are found here
//! first, as linker scripts that name the static ones.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for library in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
        let archives = if library == "m" { "-l:libm.a" } else { "-l:libc.a -l:libgcc_eh.a -l:libgcc.a" };
        fs::write(directory.join(format!("lib{library}.so")), format!("GROUP({archives})\n"))?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
