use serde_json::Value;

/// What the server needs from the simulator.
#[async_trait::async_trait]
pub trait Simulator: Send + Sync {
    /// Whether every first list has arrived.
    fn is_ready(&self) -> bool;
    /// The names of the nodes that it manages.
    fn node_names(&self) -> Vec<String>;
    /// Its own metrics, in Prometheus's text format.
    fn metrics(&self) -> String;
    /// The answer to `GET /explain`, or why the query has none.
    async fn explain(&self, query: Vec<(String, String)>) -> Result<Value, String>;
}
