//! What acts on objects besides stages and the kubelet model: failures, booting and the cloud.
//!
//! A controller asks its kind's agents first. They keep their state on the objects, so a restart
//! loses nothing, and their steps are played as a stage's are.

mod agent;
mod boot;
mod cloud;
mod failure;
mod requests;

use kwok_engine::ResourceRef;

pub(crate) use self::agent::{Agent, Intent, Look};
pub(crate) use self::cloud::name_when_attached;
use crate::settings::{Cloud, Settings};

const CLAIM: (&str, &str) = ("v1", "PersistentVolumeClaim");
const VOLUME: (&str, &str) = ("v1", "PersistentVolume");
const ATTACHMENT: (&str, &str) = ("storage.k8s.io/v1", "VolumeAttachment");
const SERVICE: (&str, &str) = ("v1", "Service");
const INGRESS: (&str, &str) = ("networking.k8s.io/v1", "Ingress");

/// The kinds that the cloud needs a controller for, with or without stages.
pub(crate) fn kinds(settings: &Settings) -> impl Iterator<Item = ResourceRef> {
    let all = [CLAIM, VOLUME, ATTACHMENT, SERVICE, INGRESS].into_iter();
    all.filter(|_| settings.cloud.whole)
        .map(|(version, kind)| ResourceRef::new(version, kind))
}

/// In the order of their turns.
pub(crate) fn of(kind: &ResourceRef, settings: &Settings) -> Vec<Box<dyn Agent>> {
    let Cloud { whole, volume_set } = settings.cloud;
    match (kind.api_version.as_str(), kind.kind.as_str()) {
        ("v1", "Pod") => vec![Box::new(failure::Failures::OF_PODS)],
        ("v1", "Node") => {
            let mut agents: Vec<Box<dyn Agent>> =
                vec![Box::new(failure::Failures::OF_NODES), Box::new(boot::Boot)];
            if whole {
                agents.push(Box::new(cloud::Machines));
                agents.push(Box::<cloud::Devices>::default());
            }
            agents
        }
        CLAIM if whole || volume_set => vec![Box::new(cloud::Claims)],
        VOLUME if whole || volume_set => vec![Box::new(cloud::Volumes)],
        ATTACHMENT if whole => vec![Box::new(cloud::Attachments)],
        SERVICE if whole => vec![Box::new(cloud::Balancers::of_services())],
        INGRESS if whole => vec![Box::new(cloud::Balancers::of_ingresses())],
        _ => Vec::new(),
    }
}
