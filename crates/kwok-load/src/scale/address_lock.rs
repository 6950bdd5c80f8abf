//! Lets one `scale` at a time choose addresses in a cluster, since each sees only what exists.

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_api::progress::Reporter;
use kwok_client::{Backoff, Client, Error, PatchType, Request, Resource};
use serde_json::{Value, json};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "kwokctl-scale-addresses";
/// How long a `scale` that was killed holds up the next.
const TERM: Duration = Duration::from_secs(10);
const POLL: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// The UID of our Lease; `None` where we may not have one.
pub(super) struct AddressLock(Option<String>);

impl AddressLock {
    pub(super) async fn take(client: &Client, reporter: &Reporter) -> Result<Self, Error> {
        match Self::wait_and_create(client, reporter).await {
            Ok(lease) => Ok(Self(Some(object::uid(&lease).to_owned()))),
            // The right to make nodes is enough to scale them.
            Err(error) if error.is_refusal() => Ok(Self(None)),
            Err(error) => Err(error),
        }
    }

    async fn wait_and_create(client: &Client, reporter: &Reporter) -> Result<Value, Error> {
        let holder = uuid::Uuid::new_v4().to_string();
        let (mut attempts, mut waiting) = (0, None);
        loop {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": TERM.as_secs(), "renewTime": now()});
            let lease = json!({"metadata": {"name": NAME}, "spec": spec});
            let create = Request::create(&Resource::leases(), NAMESPACE, &lease);
            match client.send_retrying(create).await {
                Err(error) if error.is_already_exists() => {}
                created => return Ok(serde_json::from_slice(&created?)?),
            }
            let get = Request::get(&Resource::leases(), NAMESPACE, NAME);
            let lease: Value = match client.send_retrying(get).await {
                Err(error) if error.is_not_found() => continue,
                lease => serde_json::from_slice(&lease?)?,
            };
            if lease["spec"]["holderIdentity"] == holder {
                return Ok(lease);
            }
            let renewed: Timestamp = text(&lease["spec"]["renewTime"])
                .parse()
                .unwrap_or_default();
            if Timestamp::now().duration_since(renewed).unsigned_abs() > TERM {
                let unchanged = json!({"resourceVersion": object::version(&lease)});
                match client.send_retrying(delete(&unchanged)).await {
                    Err(error) if !error.is_not_found() && !error.is_conflict() => {
                        return Err(error);
                    }
                    _ => continue,
                }
            }
            waiting.get_or_insert_with(|| reporter.begin("Waiting for another scale to finish"));
            attempts += 1;
            tokio::time::sleep(POLL.pause(attempts)).await;
        }
    }

    /// Renews the lock until `work` ends, and then gives it up.
    pub(super) async fn hold_during<T>(self, client: &Client, work: impl Future<Output = T>) -> T {
        let Some(uid) = self.0 else {
            return work.await;
        };
        // If these fail, the Lease expires.
        let renew = async {
            loop {
                tokio::time::sleep(TERM / 5).await;
                let patch = json!({"metadata": {"uid": uid}, "spec": {"renewTime": now()}});
                let request = Request::patch(
                    &Resource::leases(),
                    NAMESPACE,
                    NAME,
                    PatchType::Merge,
                    &patch,
                );
                let _ = client.send_raw(request.timeout(TERM)).await;
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = renew => never,
        };
        let _ = client
            .send_raw(delete(&json!({"uid": uid})).timeout(TERM))
            .await;
        result
    }
}

fn delete(preconditions: &Value) -> Request {
    Request::delete(&Resource::leases(), NAMESPACE, NAME)
        .json(&json!({"preconditions": preconditions}))
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}
