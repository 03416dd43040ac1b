//! OSV advisories: reads them into a feed for each release, and matches packages against a feed. It reads no disk.
