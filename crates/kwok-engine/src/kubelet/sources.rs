//! The ConfigMaps, Secrets and claims that a strict pod cannot start without.

use kwok_api::object::{items, text};
use serde_json::Value;

use super::clock::NEVER;
use super::pod::Pod;
use super::surroundings::{Found, Need, Source};

/// Every namespace gets this, and nearly every pod mounts it. Asking would cost each pod a request.
const ROOT_CA: &str = "kube-root-ca.crt";

pub(super) enum Lack {
    /// An answer is still to come.
    Unknown,
    /// Usual for a moment. If it lasts, the controller manager sends the event.
    Unattached,
    /// In the kubelet's words.
    Missing(String),
}

/// What a reference such as a `secretKeyRef` needs, unless it is absent or optional.
fn need<'a>(source: Source, reference: &'a Value, key: &'a Value) -> Option<Need<'a>> {
    let name = reference["name"]
        .as_str()
        .or(reference["secretName"].as_str())?;
    let is_given = reference["optional"] == true || (source, name) == (Source::ConfigMap, ROOT_CA);
    (!is_given).then_some(Need {
        source,
        name,
        key: key.as_str(),
    })
}

/// The first need that is not met. All are asked for, so that they are read side by side.
fn first_unmet<'a>(
    pod: &Pod<'_>,
    needs: impl Iterator<Item = Need<'a>>,
) -> Option<(Need<'a>, Found)> {
    let look_up = pod.around.look_up.filter(|_| pod.is_strict())?;
    let unmet = needs
        .map(|need| (need, look_up(need)))
        .filter(|(_, found)| *found != Found::Yes);
    unmet.reduce(|first, _| first)
}

fn not_found(need: Need<'_>) -> String {
    let kind = match need.source {
        Source::ConfigMap => "configmap",
        Source::Secret => "secret",
        Source::Claim => "persistentvolumeclaims",
    };
    format!("{kind} {:?} not found", need.name)
}

/// What a container's environment lacks.
pub(super) fn of_environment(pod: &Pod<'_>, container: &Value) -> Option<Lack> {
    let whole = items(&container["envFrom"]).iter().flat_map(|from| {
        [
            (Source::ConfigMap, &from["configMapRef"]),
            (Source::Secret, &from["secretRef"]),
        ]
    });
    let single = items(&container["env"]).iter().flat_map(|variable| {
        let from = &variable["valueFrom"];
        [
            (Source::ConfigMap, &from["configMapKeyRef"]),
            (Source::Secret, &from["secretKeyRef"]),
        ]
    });
    let needs = whole
        .chain(single)
        .filter_map(|(source, reference)| need(source, reference, &reference["key"]));
    Some(match first_unmet(pod, needs)? {
        (_, Found::NotYet) => Lack::Unknown,
        (
            Need {
                source,
                name,
                key: Some(key),
            },
            Found::NoKey,
        ) => {
            let kind = if source == Source::Secret {
                "Secret"
            } else {
                "ConfigMap"
            };
            let namespace = text(&pod.metadata["namespace"]);
            Lack::Missing(format!(
                "couldn't find key {key} in {kind} {namespace}/{name}"
            ))
        }
        (need, _) => Lack::Missing(not_found(need)),
    })
}

fn of_volume(pod: &Pod<'_>, volume: &Value) -> Option<Lack> {
    let name = text(&volume["name"]);
    let ephemeral = (volume["ephemeral"].is_object())
        .then(|| format!("{}-{name}", text(&pod.metadata["name"])));
    let claim = volume["persistentVolumeClaim"]["claimName"]
        .as_str()
        .or(ephemeral.as_deref());
    let claim = claim.map(|name| Need {
        source: Source::Claim,
        name,
        key: None,
    });
    let files = std::iter::once(volume)
        .chain(items(&volume["projected"]["sources"]))
        .flat_map(|from| {
            [
                (Source::ConfigMap, &from["configMap"]),
                (Source::Secret, &from["secret"]),
            ]
        })
        .flat_map(|(source, reference)| {
            let keys = items(&reference["items"]).iter().map(|item| &item["key"]);
            let whole = items(&reference["items"])
                .is_empty()
                .then_some(&Value::Null);
            keys.chain(whole)
                .filter_map(move |key| need(source, reference, key))
        });
    let (need, found) = first_unmet(pod, claim.into_iter().chain(files))?;
    let key = need.key.unwrap_or_default();
    let cause = match (need.source, found) {
        (_, Found::NotYet) => return Some(Lack::Unknown),
        (_, Found::Unattached) => return Some(Lack::Unattached),
        (Source::Claim, Found::Unbound) => "PVC is not bound".to_owned(),
        (Source::Claim, _) => format!("failed to fetch PVC from API server: {}", not_found(need)),
        (Source::ConfigMap, Found::NoKey) => {
            format!("configmap references non-existent config key: {key}")
        }
        (Source::Secret, Found::NoKey) => format!("references non-existent secret key: {key}"),
        _ => not_found(need),
    };
    Some(Lack::Missing(match need.source {
        Source::Claim => format!(
            "Unable to attach or mount volumes: unmounted volumes=[{name}], unattached volumes=[], \
             failed to process volumes=[{name}]: error processing PVC {}/{}: {cause}",
            text(&pod.metadata["namespace"]),
            need.name
        ),
        _ => format!("MountVolume.SetUp failed for volume {name:?} : {cause}"),
    }))
}

/// Whether the pod has all the volumes that its containers use. If not, nothing of it starts.
pub(super) fn mount_volumes(pod: &mut Pod<'_>) -> bool {
    if !pod.is_strict() || pod.has_sandbox() {
        return true;
    }
    let mut mounted = true;
    for volume in items(&pod.spec["volumes"]) {
        let mut uses = pod.containers.iter().flat_map(|container| {
            items(&container.spec["volumeMounts"])
                .iter()
                .chain(items(&container.spec["volumeDevices"]))
        });
        let is_used = uses.any(|mount| mount["name"] == volume["name"]);
        let Some(lack) = is_used.then(|| of_volume(pod, volume)).flatten() else {
            continue;
        };
        mounted = false;
        let name = text(&volume["name"]);
        match lack {
            Lack::Unknown => pod
                .notes
                .expect(NEVER, || format!("the source of volume {name} to be read")),
            Lack::Unattached => pod.notes.expect(NEVER, || {
                format!("volume {name} to be attached to its node; `kubectl get volumeattachments` shows where it is")
            }),
            Lack::Missing(message) => {
                pod.notes
                    .expect(NEVER, || format!("volume {name}: {message}"));
                // The status does not show why the pod waits, so this is sent even with events off.
                pod.notes.send(None, "Warning", "FailedMount", message);
            }
        }
    }
    mounted
}
