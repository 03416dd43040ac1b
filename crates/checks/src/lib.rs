//! Judges a system's files: its configuration, what changed, and signs of malware. It knows nothing of disks or packages.
