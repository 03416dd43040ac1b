//! The commands, a module for each noun.

mod advisories;
mod attest;
mod attest_site;
mod audit;
mod bid;
mod booking;
mod calendar;
mod console;
mod credit;
mod enrolment;
mod faults;
mod fill;
mod image;
mod image_encrypt;
mod image_export;
mod image_import;
mod inventory;
mod lease;
mod lease_export;
mod login;
mod maintenance;
mod market;
mod network;
mod node;
mod offer;
mod pin;
mod policy;
mod project;
mod resource;
pub(crate) mod scan;
pub(crate) mod ssh;
mod storage;
mod subscription;
mod survey;
mod switch;
mod token;
mod user;
mod volume;
mod warm;

use crate::Global;
use anyhow::{Result, ensure};
use std::process::ExitCode;

/// A command that talks to a site.
#[derive(clap::Subcommand, Debug)]
#[command(about = None, long_about = None)]
#[expect(private_interfaces, reason = "callers only parse a command and hand it back")]
pub enum Command {
    /// Save a site's address and your token for later commands
    Login(login::Login),
    /// Forget the saved token
    Logout,
    /// Show whose token this is, and what it may do
    Whoami,
    /// Book nodes, follow them and give them back
    #[command(subcommand)]
    Lease(lease::Command),
    /// Show when nodes are free, as a timeline
    Calendar(calendar::Calendar),
    /// Lend your project's nodes, and take them back
    #[command(subcommand)]
    Offer(offer::Command),
    /// Show and manage the markets that nodes are lent in
    #[command(subcommand)]
    Market(market::Command),
    /// Show what was bought and sold, with its terms and payments
    #[command(subcommand)]
    Contract(market::ContractCommand),
    /// Show, grant and transfer credits, and print statements
    #[command(subcommand)]
    Credit(credit::Command),
    /// Grant another project the right to take your nodes at short notice
    #[command(subcommand)]
    Emergency(offer::EmergencyCommand),
    /// Bid for nodes in an auction
    #[command(subcommand)]
    Bid(bid::Command),
    /// List, boot, power and enrol physical servers
    #[command(subcommand)]
    Node(node::Command),
    /// Log in to a node that you have leased, through the site
    Ssh(ssh::Ssh),
    /// Make isolated networks and attach nodes to them
    #[command(subcommand)]
    Network(network::Command),
    /// List public addresses, and lead them to your nodes
    #[command(subcommand)]
    Address(resource::AddressCommand),
    /// List and add other things that can be leased
    #[command(subcommand)]
    Resource(resource::Command),
    /// Import and export the disk images that nodes boot
    #[command(subcommand)]
    Image(image::Command),
    /// Manage nodes' writable disks, which outlive leases
    #[command(subcommand)]
    Volume(volume::Command),
    /// Show the provisioners and the space that is left (operators)
    #[command(subcommand)]
    Storage(storage::Command),
    /// Keep free nodes waiting in the boot stage, so that leases start in seconds
    #[command(subcommand)]
    Warm(warm::Command),
    /// List and end maintenance windows
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    /// Show and set quotas and other limits on leases
    #[command(subcommand)]
    Policy(policy::Command),
    /// Report leased and used time, and how far ahead leases were booked
    Usage(calendar::Usage),
    /// Hear of lease events by e-mail or webhook
    #[command(subcommand)]
    Subscription(subscription::Command),
    /// Manage projects and their members
    #[command(subcommand)]
    Project(project::Command),
    /// Manage users
    #[command(subcommand)]
    User(user::Command),
    /// Make and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Add switches and read their ports
    #[command(subcommand)]
    Switch(switch::Command),
    /// Show what nodes have proved of their boots, approve boots, and check evidence
    #[command(subcommand)]
    Attest(attest::Command),
    /// Look for vulnerabilities, tampering, malware and unsafe settings in a disk
    Scan(scan::Scan),
    /// Fetch and list the advisories that scans judge packages by
    #[command(subcommand)]
    Advisories(advisories::Command),
    /// Show who did what, newest first
    Audit(audit::Audit),
    /// Show what the site has yet to change on BMCs and switches (operators)
    Plan,
    /// Check the site's invariants against its database and hardware
    Doctor,
    /// Show the site's version, and whether its database and provisioner work
    Health,
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> Result<ExitCode> {
        let out = global.output();
        match self {
            Self::Login(login) => login.run(global).await?,
            Self::Logout => login::logout(global)?,
            Self::Whoami => out.show(&global.client()?.whoami().await?)?,
            Self::Lease(command) => command.run(&global.site()?, out).await?,
            Self::Calendar(calendar) => calendar.run(&global.client()?, out).await?,
            Self::Offer(command) => command.run(&global.client()?, out).await?,
            Self::Market(command) => command.run(&global.client()?, out).await?,
            Self::Contract(command) => command.run(&global.client()?, out).await?,
            Self::Credit(command) => command.run(&global.client()?, out).await?,
            Self::Emergency(command) => command.run(&global.client()?, out).await?,
            Self::Bid(command) => command.run(&global.client()?, out).await?,
            Self::Address(command) => command.run(&global.client()?, out).await?,
            Self::Resource(command) => command.run(&global.client()?, out).await?,
            Self::Maintenance(command) => command.run(&global.client()?, out).await?,
            Self::Policy(command) => command.run(&global.client()?, out, global.project()).await?,
            Self::Usage(usage) => usage.run(&global.client()?, out).await?,
            Self::Node(command) => command.run(&global.client()?, out).await?,
            Self::Ssh(ssh) => return ssh.run(&global.site()?).await,
            Self::Network(command) => command.run(&global.client()?, out).await?,
            Self::Image(command) => command.run(global, out).await?,
            Self::Volume(command) => command.run(&global.client()?, out).await?,
            Self::Warm(command) => command.run(&global.client()?, out).await?,
            Self::Storage(command) => command.run(&global.client()?, out).await?,
            Self::Subscription(command) => command.run(&global.client()?, out).await?,
            Self::Project(command) => command.run(&global.client()?, out).await?,
            Self::User(command) => command.run(&global.client()?, out).await?,
            Self::Token(command) => command.run(&global.client()?, out, global.project()).await?,
            Self::Switch(command) => command.run(&global.client()?, out).await?,
            Self::Attest(command) => command.run(global).await?,
            Self::Scan(scan) => scan.run(global).await?,
            Self::Advisories(command) => command.run(global, out).await?,
            Self::Audit(audit) => audit.run(&global.client()?, out).await?,
            Self::Plan => survey::plan(&global.client()?, out).await?,
            Self::Doctor => audit::doctor(&global.client()?, out).await?,
            Self::Health => {
                let health = global.client()?.health().await?;
                out.show(&health)?;
                ensure!(health.database, "the site cannot write to its database; its log says why");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args, Subcommand};

    fn assert_described(command: &clap::Command) {
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
        }
        for subcommand in command.get_subcommands() {
            assert!(subcommand.get_about().is_some(), "{}", subcommand.get_name());
            assert_described(subcommand);
        }
    }

    #[test]
    fn the_commands_are_consistent_and_described() {
        let root = Command::augment_subcommands(Global::augment_args(clap::Command::new("rackshare")));
        assert_described(&root);
        root.debug_assert();
    }
}
