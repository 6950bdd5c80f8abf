//! The policies of the built-in components, in the terms that every other component uses.

use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::{Milestone, Policies, Policy, Readiness, Role};

use crate::names::{
    APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, PROMETHEUS, SCHEDULER, SIMULATOR,
};

/// A socket in the cluster's private directory, where both run, spares etcd and the apiserver TLS.
/// etcd 3.4 insists on the form `host:port`, and takes the whole for a file name.
pub(super) const ETCD_SOCKET: &str = "etcd.sock:0";

pub(super) fn policy(name: &str) -> Option<Policy> {
    // Any earlier, they would only take CPU from the apiserver.
    let client = |role| Policy {
        role,
        start_when_links_are: Milestone::Answering,
        ..Policy::default()
    };
    // These hold nothing to save, and the apiserver would wait a minute for open watches.
    let stateless = |role| Policy {
        stop_grace_seconds: Some(0),
        ..client(role)
    };
    Some(match name {
        ETCD => Policy {
            role: Role::Store,
            readiness: Readiness {
                authority: Some("etcd-ca".to_owned()),
                client_certificate: Some("etcd-client".to_owned()),
                ..Readiness::default()
            },
            sockets: vec![ETCD_SOCKET.into()],
            ..Policy::default()
        },
        APISERVER => Policy {
            start_when_links_are: Milestone::Listening,
            ..stateless(Role::Api)
        },
        INSECURE_PROXY => stateless(Role::Service),
        CONTROLLER_MANAGER => stateless(Role::ControllerManager),
        SCHEDULER => stateless(Role::Controller),
        SIMULATOR => client(Role::Simulator),
        _ => return None,
    })
}

/// The policies of a cluster that was stored before components had any.
pub(crate) fn implied_policies(components: &[Component]) -> Policies {
    let implied = |Component { name, args, .. }: &Component| {
        let mut policy = policy(name).unwrap_or_default();
        if name == PROMETHEUS {
            policy.role = Role::Service;
        }
        if name == SIMULATOR && args.iter().any(|arg| arg == "--enable-metrics-api=true") {
            policy.readiness.apis = vec!["metrics.k8s.io/v1beta1".to_owned()];
        }
        (name.clone(), policy)
    };
    components.iter().map(implied).collect()
}
