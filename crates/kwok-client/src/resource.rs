/// A kind of object and where the API serves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Resource {
    /// Such as `v1` or `apps/v1`.
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn cluster_scoped(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced: false,
        }
    }

    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            namespaced: true,
            ..Self::cluster_scoped(api_version, kind, plural)
        }
    }

    pub fn pods() -> Self {
        Self::namespaced("v1", "Pod", "pods")
    }

    pub fn nodes() -> Self {
        Self::cluster_scoped("v1", "Node", "nodes")
    }

    #[doc(hidden)]
    pub fn services() -> Self {
        Self::namespaced("v1", "Service", "services")
    }

    pub fn events() -> Self {
        Self::namespaced("v1", "Event", "events")
    }

    pub fn leases() -> Self {
        Self::namespaced("coordination.k8s.io/v1", "Lease", "leases")
    }

    #[doc(hidden)]
    pub fn volumes() -> Self {
        Self::cluster_scoped("v1", "PersistentVolume", "persistentvolumes")
    }

    #[doc(hidden)]
    pub fn resource_slices() -> Self {
        Self::cluster_scoped("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
    }

    pub fn crds() -> Self {
        Self::cluster_scoped(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "customresourcedefinitions",
        )
    }

    pub fn stages() -> Self {
        Self::cluster_scoped("kwok.x-k8s.io/v1alpha1", "Stage", "stages")
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }
}
