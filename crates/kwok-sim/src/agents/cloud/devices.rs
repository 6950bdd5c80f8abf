//! Publishes a node's extended resources as ResourceSlices too, as a device driver would.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kwok_api::Quantity;
use kwok_api::object::{self, label, text};
use kwok_client::{Error, PatchType, Request, Resource};
use kwok_engine::failure::{self, FailureKind, Record};
use serde_json::{Value, json};

use crate::agents::agent::{Agent, Intent, Look};
use crate::agents::requests::{cached, list, on_node, write};
use crate::context::Context;
use crate::play::Step;

/// Labels the slices that the simulator made.
const PUBLISHED: &str = "kwok.sim/published";
/// The most that the API takes in one slice.
const SLICE_SIZE: usize = 128;
/// A larger amount is a quota of something, and no count of devices.
const MOST_DEVICES: i64 = 1024;

/// One extended resource of a node.
#[derive(Clone, Debug, PartialEq)]
struct Offer {
    /// `gpu.nvidia.com` for `nvidia.com/gpu`, which is also the name of its DeviceClass.
    driver: String,
    noun: String,
    count: usize,
    product: Option<String>,
    mebibytes: Option<u64>,
}

/// What has been published for each node since the simulator started.
#[derive(Clone, Default)]
pub(in crate::agents) struct Devices(Arc<Mutex<HashMap<String, Vec<Offer>>>>);

impl Devices {
    fn published(&self) -> MutexGuard<'_, HashMap<String, Vec<Offer>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Agent for Devices {
    fn intent(
        &mut self,
        &Look {
            key, object: node, ..
        }: &Look<'_>,
    ) -> Option<Intent> {
        let is_current = self.published().get(key).map_or(&[][..], Vec::as_slice) == offers(node);
        let are_lost = |record: Record| {
            record.kind() == Some(FailureKind::DeviceLoss) || !record.devices.is_empty()
        };
        if is_current || Record::read(node).is_some_and(are_lost) {
            return None;
        }
        let devices = self.clone();
        let errand = Step::errand(move |context, node| {
            let devices = devices.clone();
            async move {
                let offers = offers(&node);
                publish(&context, &node, &offers).await?;
                (devices.published()).insert(object::name(&node).to_owned(), offers);
                Ok(Vec::new())
            }
        });
        Some(Intent::act("its devices to be published", vec![errand]))
    }

    fn forget(&mut self, key: &str) {
        self.published().remove(key);
    }
}

fn offers(node: &Value) -> Vec<Offer> {
    let offer = |(name, amount): (&String, &Value)| {
        let (vendor, noun) = name.split_once('/')?;
        let noun = noun.to_ascii_lowercase().replace(['.', '_'], "-");
        let count = text(amount).parse::<Quantity>().ok()?.value();
        let driver = format!("{noun}.{vendor}");
        // The labels of NVIDIA's feature discovery, for any vendor.
        let fact = |fact| label(node, &format!("{name}.{fact}"));
        (driver.len() <= 63 && (1..=MOST_DEVICES).contains(&count)).then(|| Offer {
            driver,
            noun,
            count: count as usize,
            product: fact("product").map(str::to_owned),
            mebibytes: fact("memory").and_then(|memory| memory.parse().ok()),
        })
    };
    failure::devices(node, "capacity")
        .filter_map(offer)
        .collect()
}

async fn publish(context: &Context, node: &Value, offers: &[Offer]) -> Result<(), Error> {
    let resource = Resource::resource_slices();
    let Some(present) = list(context, cached(on_node(&resource, node))).await? else {
        return Ok(());
    };
    let (mut ours, others): (Vec<_>, Vec<_>) =
        (present.into_iter()).partition(|slice| label(slice, PUBLISHED).is_some());
    for offer in offers {
        let is_its = |slice: &&Value| slice["spec"]["driver"] == *offer.driver;
        if others.iter().any(|slice| is_its(&slice)) {
            continue;
        }
        let generation = |slice: &Value| slice["spec"]["pool"]["generation"].as_i64();
        let last = ours.iter().filter(is_its).filter_map(generation).max();
        let wanted = slices(node, offer, last.unwrap_or(0).saturating_add(1));
        let devices = |slices: &mut dyn Iterator<Item = &Value>| -> Vec<_> {
            let named = |slice: &Value| {
                (
                    slice["metadata"]["name"].clone(),
                    slice["spec"]["devices"].clone(),
                )
            };
            slices.map(named).collect()
        };
        if devices(&mut ours.iter().filter(is_its)) != devices(&mut wanted.iter()) {
            write(context, "DeviceClass", new_class(&offer.driver)).await?;
            for slice in &wanted {
                let apply =
                    Request::patch(&resource, "", object::name(slice), PatchType::Apply, slice);
                write(context, &resource.kind, apply.query("force", true)).await?;
            }
        }
        ours.retain(|slice| {
            wanted
                .iter()
                .all(|new| object::name(new) != object::name(slice))
        });
    }
    for outdated in &ours {
        let delete = Request::delete(&resource, "", object::name(outdated));
        write(context, &resource.kind, delete).await?;
    }
    Ok(())
}

fn new_class(driver: &str) -> Request {
    let classes = Resource::cluster_scoped("resource.k8s.io/v1", "DeviceClass", "deviceclasses");
    let selector = json!({"cel": {"expression": format!("device.driver == {}", json!(driver))}});
    let class = json!({"metadata": {"name": driver}, "spec": {"selectors": [selector]}});
    Request::create(&classes, "", &class)
}

fn slices(node: &Value, offer: &Offer, generation: i64) -> Vec<Value> {
    let (name, uid) = (object::name(node), object::uid(node));
    let device = |index: usize| {
        let mut device = json!({
            "name": format!("{}-{index}", offer.noun),
            "attributes": {"index": {"int": index}},
        });
        if let Some(product) = &offer.product {
            device["attributes"]["productName"] = json!({"string": product});
        }
        if let Some(Ok(memory)) = offer
            .mebibytes
            .map(|size| format!("{size}Mi").parse::<Quantity>())
        {
            device["capacity"] = json!({"memory": {"value": memory.to_string()}});
        }
        device
    };
    let devices: Vec<_> = (0..offer.count).map(device).collect();
    let parts = devices.chunks(SLICE_SIZE);
    let pool = json!({"name": name, "generation": generation, "resourceSliceCount": parts.len()});
    // With the UID, so that collecting an earlier namesake's slices takes none of these.
    let prefix = format!("{name:.150}-{}-{uid:.5}", offer.driver);
    let slice = |(part, devices)| {
        json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {
                "name": format!("{prefix}-{part}"),
                "labels": {PUBLISHED: "true"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": true}],
            },
            "spec": {"driver": offer.driver, "nodeName": name, "pool": pool, "devices": devices},
        })
    };
    parts.enumerate().map(slice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_of_devices_are_cut_into_slices_and_other_amounts_are_not() {
        let capacity = json!({
            "cpu": "4", "hugepages-2Mi": "1Gi", "a.example/none": "0", "a.example/bandwidth": "10G",
            "a.example/mig-1g.5gb": "130",
        });
        let node =
            json!({"metadata": {"name": "n", "uid": "0123456"}, "status": {"capacity": capacity}});
        let [offer] = &offers(&node)[..] else {
            panic!("{:?}", offers(&node))
        };
        let slices = slices(&node, offer, 1);
        assert_eq!(object::name(&slices[1]), "n-mig-1g-5gb.a.example-01234-1");
        assert_eq!(slices[1]["spec"]["pool"]["resourceSliceCount"], 2);
        assert_eq!(slices[1]["spec"]["devices"][1]["name"], "mig-1g-5gb-129");
    }
}
