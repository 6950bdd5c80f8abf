//! The binaries and images that a cluster needs.

use kwok_cluster::Artifact;

use crate::Result;
use crate::cluster::Cluster;

/// Each location or name, sorted, with `binary` or `image`. A cluster that does not exist needs
/// what the configuration would give it.
pub async fn list(
    cluster: &Cluster,
    runtime: Option<String>,
) -> Result<Vec<(String, &'static str)>> {
    let (mut config, additions) = match cluster.inspect() {
        Ok(cluster) => (cluster.artifact_config(), Default::default()),
        Err(_) => cluster.environment.cluster_config()?,
    };
    config.options.runtime = runtime.or(config.options.runtime);
    let artifacts = kwok_cluster::list_artifacts_with(&cluster.layout, &config, &additions).await?;
    let row = |artifact| match artifact {
        Artifact::Binary(location) => (location, "binary"),
        Artifact::Image(name) => (name, "image"),
    };
    let mut rows: Vec<_> = artifacts.into_iter().map(row).collect();
    rows.sort();
    Ok(rows)
}
