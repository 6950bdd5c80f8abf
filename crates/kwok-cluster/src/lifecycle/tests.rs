//! A cluster around a control plane that is someone else's.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::Milestone;
use kwok_client::EtcdAccess;

use super::planner::Planner;
use super::*;
use crate::backends::{Backends, Programs};
use crate::components::Components;
use crate::control_plane::{Access, ControlPlane};
use crate::error::ErrorKind;
use crate::kubeconfig::Context;
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER, SIMULATOR};
use crate::plan::inputs::Inputs;
use crate::plan::step::Step;
use crate::runtime::State;
use crate::{Status, WorkDir, pki};

/// Notes the state of the cluster's one component each time that it is started or stopped.
struct Foreign(Arc<Mutex<Vec<State>>>);

impl Foreign {
    async fn look(&self, components: Components<'_>) -> Result<()> {
        let state = components.state(&components.all()[0]).await?;
        self.0.lock().unwrap().push(state);
        Ok(())
    }
}

#[async_trait]
impl ControlPlane for Foreign {
    fn provided(&self) -> &'static [&'static str] {
        &[ETCD, APISERVER, CONTROLLER_MANAGER, SCHEDULER]
    }

    fn includes(&self, _: Role) -> bool {
        false
    }

    fn provision(&self, _: &Inputs) -> Vec<Step> {
        Vec::new()
    }

    async fn start(&self, startup: &Startup<'_>) -> Result<()> {
        // A component that did not wait for its link would start now.
        tokio::task::yield_now().await;
        self.look(startup.components).await?;
        startup
            .milestones
            .set(APISERVER, Some(Milestone::Ready), "");
        Ok(())
    }

    async fn stop(&self, components: Components<'_>) -> Result<()> {
        self.look(components).await
    }

    async fn destroy(&self, _: &Layout) -> Result<()> {
        Ok(())
    }

    fn admin_context(&self, _: Components<'_>) -> Result<Context> {
        Ok(Context::default())
    }

    fn context_for(&self, _: Components<'_>, _: &Access) -> Result<Context> {
        Ok(Context::default())
    }

    fn etcd(&self, _: Components<'_>) -> Option<EtcdAccess> {
        None
    }
}

#[tokio::test]
async fn components_start_and_stop_around_a_control_plane_that_is_not_ours() {
    let directory = tempfile::tempdir().unwrap();
    let work_dir = WorkDir::at(directory.path().into()).unwrap();
    let layout = work_dir.cluster(&"demo".parse().unwrap());
    let mut spec = ClusterSpec::default();
    spec.config.options.disable = Some(vec![SIMULATOR.into()]);
    spec.config.components.push(Component {
        name: "mine".into(),
        binary: Some("sleep".into()),
        args: vec!["600".into()],
        links: vec![APISERVER.into()],
        ..Component::default()
    });
    let seen = Arc::default();
    let foreign = Box::new(Foreign(Arc::clone(&seen)));
    let backends = Backends::open("binary", &layout).unwrap();
    let planner = Planner::beside(foreign, backends, &layout, &spec).unwrap();
    let plan = planner.plan(&Default::default(), &Programs::new()).unwrap();
    let mut cluster = Provider::default()
        .planned(&layout, &spec, planner, &plan)
        .unwrap();
    pki::generate(&layout, &[]).unwrap();
    cluster.enter(Phase::Created).unwrap();

    cluster.start_all(DEFAULT_WAIT).await.unwrap();
    let status = cluster.status().await;
    cluster.stop_all().await.unwrap();
    assert_eq!(status, [("mine", Status::Ready)]);
    assert_eq!(*seen.lock().unwrap(), [State::Stopped; 2]);
    assert_eq!(cluster.etcd().unwrap_err().kind(), ErrorKind::Unsupported);
}

/// Never called: that it compiles shows that a caller can spawn these.
#[allow(dead_code)]
fn operations_can_move_between_threads(provider: &Provider, layout: &Layout, spec: &ClusterSpec) {
    fn is_send(_: impl Send) {}
    is_send(provider.create(layout, spec, async |_: &Cluster| Ok(())));
    is_send(provider.describe_create(layout, spec));
    is_send(provider.lock(layout));
    is_send(provider.delete(layout, &Deletion::default()));
}
