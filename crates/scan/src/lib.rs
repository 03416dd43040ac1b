//! Scans a disk or a folder in a confined child. It knows nothing of leases, advisories, or where a disk is stored.
