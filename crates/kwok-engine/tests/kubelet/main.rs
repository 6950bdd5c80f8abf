//! The kubelet model on a fake clock.

mod invariants;
mod properties;
mod random_pod;
mod recording;
mod replay;
mod rules;
mod world;
