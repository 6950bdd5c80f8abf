//! Getting the manifests that components are installed from.

use kwok_api::shell::comment;

use super::planner::Planner;
use crate::artifacts::Artifacts;
use crate::plan::needs;
use crate::{Error, Result};

impl Planner<'_> {
    pub(super) async fn fetch_manifests(&mut self, artifacts: &Artifacts) -> Result<()> {
        let settings = &mut self.checked.settings;
        let kubectl = needs::kubectl(&settings.options);
        for declared in &mut settings.components.declared {
            let Some(install) = &declared.policy.install else {
                continue;
            };
            let mut documents = Vec::new();
            for source in &install.from {
                let fetched = artifacts.manifests(source, &kubectl).await;
                documents.extend(fetched.map_err(|it| of(&declared.component.name, it))?);
            }
            declared.published = Some(documents);
        }
        Ok(())
    }

    /// Takes those that are at hand, and says what a real run would fetch.
    pub(super) fn preview_manifests(&mut self, artifacts: &Artifacts) -> Result<String> {
        let mut text = String::new();
        for declared in &mut self.checked.settings.components.declared {
            let Some(install) = &declared.policy.install else {
                continue;
            };
            let (mut documents, mut is_whole) = (Vec::new(), true);
            for source in &install.from {
                let previewed = artifacts.preview_manifests(source);
                match previewed.map_err(|it| of(&declared.component.name, it))? {
                    Ok(more) => documents.extend(more),
                    Err(fetch) => {
                        text += &comment(fetch);
                        is_whole = false;
                    }
                }
            }
            declared.published = is_whole.then_some(documents);
        }
        Ok(text)
    }
}

fn of(component: &str, error: Error) -> Error {
    let error = error.during(format_args!("the manifests of {component}"));
    match error.kind() {
        kwok_api::ErrorKind::Unreachable => error.hint(format!(
            "set HTTPS_PROXY if this network needs a proxy, or name a copy in {}",
            crate::plan::add_ons::variable(component, "manifests")
        )),
        _ => error,
    }
}
