//! Makes a volume for each claim that needs one, and grows it with the claim.

use std::sync::Arc;
use std::time::Duration;

use kwok_api::Quantity;
use kwok_api::object::{self, annotation, text};
use kwok_client::{Error, Request, Resource};
use serde_json::{Value, json};

use super::placement;
use super::volumes::{PROVISIONED, is_ours};
use crate::agents::agent::{Agent, Intent, Look, after};
use crate::agents::requests::{event, get, merge, patch, patch_status, write};
use crate::context::Context;
use crate::play::Step;

/// The controller manager sets this once it has found no volume that matches.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const OWN_DRIVER: &str = "csi.kwok.sim";
/// The provisioner and class of the set `volume`, whose stages serve that one class.
const VOLUME_SET: (&str, &str) = ("kwok.x-k8s.io/volume", "kwok-volume");
/// How long a claim's class, or a volume made by hand, may take to follow it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::agents) struct Claims;

fn class_name(claim: &Value) -> &str {
    annotation(claim, "volume.beta.kubernetes.io/storage-class")
        .unwrap_or_else(|| text(&claim["spec"]["storageClassName"]))
}

fn requested(claim: &Value) -> &Value {
    &claim["spec"]["resources"]["requests"]["storage"]
}

fn is_less(amount: &Value, than: &Value) -> bool {
    let read = |amount| text(amount).parse().map(Quantity::nanos);
    matches!((read(amount), read(than)), (Ok(amount), Ok(than)) if amount < than)
}

impl Agent for Claims {
    fn intent(&mut self, look: &Look<'_>) -> Option<Intent> {
        let (claim, cloud) = (look.object, look.context.settings.cloud);
        let (class, provisioner) = (class_name(claim), annotation(claim, PROVISIONER));
        if object::is_deleting(claim)
            || cloud.volume_set && class == VOLUME_SET.1
            || !cloud.whole && provisioner != Some(VOLUME_SET.0)
        {
            return None;
        }
        if !text(&claim["spec"]["volumeName"]).is_empty() {
            let has_grown = is_less(&claim["status"]["capacity"]["storage"], requested(claim));
            let waits_for = "its volume to grow, which only one that the simulator made can";
            return has_grown.then(|| Intent::act(waits_for, vec![Step::errand(expand)]));
        }
        if class.is_empty() || !claim["spec"]["selector"].is_null() {
            let waits_for = "a volume that you make: the cloud makes none for a claim with a selector or without a class";
            return Some(Intent::wait(waits_for, None));
        }
        if provisioner.is_some() {
            let waits_for = "kube-controller-manager to bind it to its new volume";
            return Some(Intent::act(waits_for, vec![Step::errand(provision)]));
        }
        let waits_for = "a pod that uses it to be scheduled, if its class says WaitForFirstConsumer; \
                         or else for kube-controller-manager to bind it";
        let due = after(object::created(claim), PATIENCE);
        Some(match look.now < due {
            true => Intent::wait(waits_for, Some(due)),
            false => Intent::act(waits_for, vec![Step::errand(provision)]),
        })
    }
}

async fn provision(context: Arc<Context>, claim: Value) -> Result<Vec<Step>, Error> {
    let classes = Resource::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
    let class = (get(&context, &classes, class_name(&claim)).await?).unwrap_or_default();
    if class["provisioner"] == "kubernetes.io/no-provisioner" {
        return Ok(Vec::new());
    }
    let node = match annotation(&claim, SELECTED_NODE) {
        None if class["volumeBindingMode"] == "WaitForFirstConsumer" => return Ok(Vec::new()),
        None => None,
        Some(name) => match get(&context, &Resource::nodes(), name).await? {
            Some(node) if context.settings.selection.selects(&node) => Some(node),
            Some(_) => return Ok(Vec::new()),
            // This asks the scheduler to choose again.
            None => {
                return Ok(vec![patch(
                    json!({"metadata": {"annotations": {SELECTED_NODE: null}}}),
                )]);
            }
        },
    };
    let terms = placement::terms(&context, &claim, &class, node.as_ref()).await?;
    let volume = new_volume(&claim, &class, terms);
    let create = Request::create(&Resource::volumes(), "", &volume);
    if !write(&context, "PersistentVolume", create).await? {
        return Ok(Vec::new());
    }
    let mut message = format!("Successfully provisioned volume {}", object::name(&volume));
    if class.is_null() {
        message = format!(
            "{message}, though there is no StorageClass {}",
            class_name(&claim)
        );
    }
    Ok(vec![event("Normal", "ProvisioningSucceeded", message)])
}

/// `class` is null if it does not exist.
fn new_volume(claim: &Value, class: &Value, terms: Vec<Value>) -> Value {
    let (name, spec) = (format!("pvc-{}", object::uid(claim)), &claim["spec"]);
    let provisioner = annotation(claim, PROVISIONER).or(class["provisioner"].as_str());
    // The controller manager would hold on to an in-tree provisioner's volume, for a plugin that it lacks.
    let provisioner = provisioner.filter(|name| !name.starts_with("kubernetes.io/"));
    let provisioner = provisioner.unwrap_or(OWN_DRIVER);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    let is_driver = provisioner.len() <= 63 && provisioner.chars().all(is_plain);
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "annotations": {"pv.kubernetes.io/provisioned-by": provisioner, PROVISIONED: "true"},
        },
        "spec": {
            "storageClassName": class_name(claim),
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"].as_str().unwrap_or("Delete"),
            "mountOptions": class["mountOptions"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "volumeAttributesClassName": spec["volumeAttributesClassName"].as_str().filter(|name| !name.is_empty()),
            "capacity": {"storage": requested(claim)},
            "csi": {"driver": if is_driver { provisioner } else { OWN_DRIVER }, "volumeHandle": name},
            "nodeAffinity": (!terms.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": terms}})),
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": object::namespace(claim),
                "name": object::name(claim),
                "uid": object::uid(claim),
            },
        },
    })
}

async fn expand(context: Arc<Context>, claim: Value) -> Result<Vec<Step>, Error> {
    let volume = get(
        &context,
        &Resource::volumes(),
        text(&claim["spec"]["volumeName"]),
    )
    .await?;
    let Some(volume) = volume.filter(is_ours) else {
        return Ok(Vec::new());
    };
    let mut capacity = volume["spec"]["capacity"].clone();
    if is_less(&capacity["storage"], requested(&claim)) {
        capacity["storage"] = requested(&claim).clone();
        let body = json!({"spec": {"capacity": capacity}});
        merge(&context, &Resource::volumes(), &volume, &body).await?;
    }
    let message = "Resize volume succeeded".to_owned();
    Ok(vec![
        patch_status(json!({"status": {"capacity": capacity}})),
        event("Normal", "VolumeResizeSuccessful", message),
    ])
}
