//! Moves objects in and out of a cluster in bulk: scale and YAML snapshots.
