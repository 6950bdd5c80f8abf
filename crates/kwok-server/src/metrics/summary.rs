//! The kubelet's Summary API, from the usage rules.

use std::collections::BTreeSet;

use kwok_api::Quantity;
use kwok_api::object::{self, text};
use kwok_engine::metrics::{Meters, Scrape, Totals, containers};
use serde_json::{Value, json};

use crate::target::container_status;

const STORAGE: &str = "ephemeral-storage";

struct Reader<'a> {
    meters: Meters<'a>,
    time: String,
}

/// Also gives the usage that counted as 0.
pub(super) fn of(
    scrape: &Scrape<'_>,
    totals: &mut Totals,
    with_storage: bool,
) -> (Value, BTreeSet<String>) {
    let mut reader = Reader {
        meters: Meters::new(scrape, totals),
        time: format!("{:.0}", scrape.now),
    };
    let capacity = |resource: &str| amount(&scrape.node["status"]["capacity"][resource]);
    let disk = capacity(STORAGE);
    let mut node = reader.stats(None, None, capacity("memory"));
    node["nodeName"] = object::name(scrape.node).into();
    node["startTime"] = scrape.node["metadata"]["creationTimestamp"].clone();
    let mut free = None;
    if with_storage {
        free = disk.map(|disk| disk.saturating_sub(reader.bytes(STORAGE, None, None)));
        node["fs"] = reader.storage(None, None, disk.zip(free));
    }
    let mut pods = Vec::new();
    for pod in scrape.pods {
        let limit = |container: &Value| amount(&container["resources"]["limits"]["memory"]);
        let mut stats = reader.stats(Some(pod), None, containers(pod).iter().map(limit).sum());
        stats["podRef"] = json!({"name": object::name(pod), "namespace": object::namespace(pod), "uid": object::uid(pod)});
        stats["startTime"] = pod["status"]["startTime"].clone();
        let mut of_containers = Vec::new();
        for container in containers(pod) {
            let name = text(&container["name"]);
            let mut own = reader.stats(Some(pod), Some(name), limit(container));
            let started = &container_status(pod, name)["state"]["running"]["startedAt"];
            own["name"] = name.into();
            own["startTime"] = if started.is_null() {
                &stats["startTime"]
            } else {
                started
            }
            .clone();
            if with_storage {
                own["rootfs"] = reader.storage(Some(pod), Some(name), disk.zip(free));
            }
            of_containers.push(own);
        }
        stats["containers"] = of_containers.into();
        if with_storage {
            stats[STORAGE] = reader.storage(Some(pod), None, disk.zip(free));
        }
        pods.push(stats);
    }
    (
        json!({"node": node, "pods": pods}),
        reader.meters.failures(),
    )
}

fn amount(quantity: &Value) -> Option<u64> {
    let quantity: Quantity = text(quantity).parse().ok()?;
    quantity.value().try_into().ok()
}

impl Reader<'_> {
    fn bytes(&mut self, resource: &str, pod: Option<&Value>, container: Option<&str>) -> u64 {
        let (usage, _) = self.meters.read(resource, pod, container, &mut rand::rng());
        usage.round() as u64
    }

    /// The CPU and memory of the node, of a pod, or of one of its containers.
    fn stats(&mut self, pod: Option<&Value>, container: Option<&str>, limit: Option<u64>) -> Value {
        let (cores, seconds) = self.meters.read("cpu", pod, container, &mut rand::rng());
        let [cores, seconds] = [cores, seconds].map(|amount| (amount * 1e9).round() as u64);
        let bytes = self.bytes("memory", pod, container);
        let mut stats = json!({
            "cpu": {"time": self.time, "usageNanoCores": cores, "usageCoreNanoSeconds": seconds},
            "memory": {"time": self.time, "usageBytes": bytes, "workingSetBytes": bytes, "rssBytes": bytes},
        });
        if let Some(limit) = limit {
            stats["memory"]["availableBytes"] = limit.saturating_sub(bytes).into();
        }
        stats
    }

    /// `disk` is the node's capacity, and what is free of it.
    fn storage(
        &mut self,
        pod: Option<&Value>,
        container: Option<&str>,
        disk: Option<(u64, u64)>,
    ) -> Value {
        let used = self.bytes(STORAGE, pod, container);
        let mut stats = json!({"time": self.time, "usedBytes": used});
        if let Some((capacity, free)) = disk {
            stats["capacityBytes"] = capacity.into();
            stats["availableBytes"] = free.into();
        }
        stats
    }
}
