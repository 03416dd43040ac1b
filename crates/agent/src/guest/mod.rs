//! The first process in a tenant's own initramfs.

pub(crate) fn run() -> ! {
    std::process::exit(1)
}
