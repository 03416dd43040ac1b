/// How many scans one provisioner is given at a time.
pub const SCANS_AT_ONCE: usize = 8;

words! {
    /// What a volume's changes are told from.
    #[derive(Default)]
    Since {
        /// The image that it was cloned from.
        #[default]
        Image = "image",
        LastScan = "last-scan",
    }
}
