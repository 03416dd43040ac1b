words! {
    /// What an owner chose for the local disks of a node that others are to have.
    DiskConsent { Erase = "erase", Expose = "expose" }
}
