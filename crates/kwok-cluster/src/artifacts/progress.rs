/// Receives word of slow work. The command line draws it; this crate never prints.
pub trait Progress: Send + Sync {
    /// Something slow begins, such as `Downloading kube-apiserver`. It is over when the result is dropped.
    fn begin(&self, label: &str) -> Box<dyn Transfer>;

    /// Something that the user should know, though the work goes on.
    fn notice(&self, message: &str);
}

/// One download, installation or image pull.
pub trait Transfer: Send + Sync {
    /// Bytes so far, and in all if that is known. Never called for work that has no measure.
    fn update(&self, done: u64, total: Option<u64>);
}

/// Shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _label: &str) -> Box<dyn Transfer> {
        Box::new(Silent)
    }

    fn notice(&self, _message: &str) {}
}

impl Transfer for Silent {
    fn update(&self, _done: u64, _total: Option<u64>) {}
}
