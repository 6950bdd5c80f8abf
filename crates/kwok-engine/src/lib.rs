//! The stage engine and the kubelet model, free of I/O.

pub mod kubelet;
