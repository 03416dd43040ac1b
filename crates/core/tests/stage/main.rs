//! The rules of the boot stage, with the test as hardware and provisioner.

mod baseline;
mod booting;
mod discovery;
mod disks;
mod rack;
mod random;
mod warmth;
