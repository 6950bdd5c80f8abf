//! Compiles what a stage does.

use std::sync::Arc;

use kwok_api::kubelet_step::KubeletStep;
use kwok_api::stage as api;

use super::{Compiler, Result};
use crate::stage::action::{Action, Write};
use crate::{Effect, Event, Finalizers, PatchType, Template};

impl Compiler<'_> {
    pub(super) fn steps(&mut self, steps: &[api::Step]) -> Result<()> {
        for (index, step) in steps.iter().enumerate() {
            let path = format!("spec.steps[{index}]");
            self.event_and_finalizers(&path, step.event.as_ref(), step.finalizers.as_ref())?;
            if step.delete {
                self.push(&format!("{path}.delete"), Action::Fixed(Effect::Delete));
            }
            if let Some(patch) = &step.patch {
                self.patch(&format!("{path}.patch"), "template", patch)?;
            }
            if let Some(apply) = &step.apply {
                self.apply(&format!("{path}.apply"), apply)?;
            }
        }
        Ok(())
    }

    pub(super) fn next(&mut self, next: &api::Next) -> Result<()> {
        self.event_and_finalizers("spec.next", next.event.as_ref(), next.finalizers.as_ref())?;
        for (index, patch) in next.patches.iter().enumerate() {
            self.patch(&format!("spec.next.patches[{index}]"), "template", patch)?;
        }
        match (next.status_template.is_empty(), next.patches.is_empty()) {
            (true, _) => {}
            (false, false) => self.warn(
                "spec.next.statusTemplate",
                "statusTemplate is ignored, because there are patches",
            ),
            (false, true) => {
                let patch = api::Patch {
                    template: next.status_template.clone(),
                    root: "status".into(),
                    subresource: next
                        .status_subresource
                        .clone()
                        .unwrap_or_else(|| "status".into()),
                    r#type: String::new(),
                    impersonation: next.status_patch_as.clone(),
                };
                self.patch("spec.next", "statusTemplate", &patch)?;
            }
        }
        if next.delete {
            self.push("spec.next.delete", Action::Fixed(Effect::Delete));
        }
        Ok(())
    }

    fn push(&mut self, path: &str, action: Action) {
        let deleted = self
            .actions
            .iter()
            .any(|earlier| matches!(earlier, Action::Fixed(Effect::Delete)));
        if deleted && !matches!(action, Action::Fixed(Effect::Event(_))) {
            self.warn(path, "this never runs: after a delete, only events do");
        } else {
            self.actions.push(action);
        }
    }

    fn event_and_finalizers(
        &mut self,
        path: &str,
        event: Option<&api::Event>,
        edit: Option<&api::Finalizers>,
    ) -> Result<()> {
        if let Some(api::Event {
            r#type,
            reason,
            message,
        }) = event.cloned()
        {
            self.one_of(
                &format!("{path}.event.type"),
                "event type",
                &r#type,
                &[("Normal", ()), ("Warning", ())],
            )?;
            self.push(
                path,
                Action::Fixed(Effect::Event(Event {
                    r#type,
                    reason,
                    message,
                })),
            );
        }
        if let Some(edit) = edit {
            let path = format!("{path}.finalizers");
            if edit
                .add
                .iter()
                .chain(&edit.remove)
                .any(|item| item.value.is_empty())
            {
                return Err(self
                    .error(&path, "a finalizer has no name")
                    .hint("write each as `- value: example.com/name`"));
            }
            let names = |items: &[api::FinalizerItem]| {
                items.iter().map(|item| item.value.clone()).collect()
            };
            let edit = Finalizers {
                add: names(&edit.add),
                remove: names(&edit.remove),
                empty: edit.empty,
            };
            self.push(&path, Action::Fixed(Effect::Finalizers(edit)));
        }
        Ok(())
    }

    fn patch(&mut self, path: &str, template_field: &str, patch: &api::Patch) -> Result<()> {
        let types = [
            ("json", PatchType::Json),
            ("merge", PatchType::Merge),
            ("strategic", PatchType::Strategic),
        ];
        let r#type = match patch.r#type.as_str() {
            "" if self.schema.is_some() => PatchType::Strategic,
            "" => PatchType::Merge,
            name => self.one_of(&format!("{path}.type"), "patch type", name, &types)?,
        };
        if self.schema.is_some() && patch.root == "status" && patch.subresource.is_empty() {
            self.warn(path, "the API server ignores this status, because the patch does not say `subresource: status`");
        }
        let template = (format!("{path}.{template_field}"), patch.template.as_str());
        let write = self.write(
            template,
            r#type,
            &patch.subresource,
            patch.impersonation.as_ref(),
        )?;
        self.push(
            path,
            Action::Patch {
                write,
                root: patch.root.clone(),
            },
        );
        Ok(())
    }

    fn apply(&mut self, path: &str, apply: &api::Apply) -> Result<()> {
        let types = [
            ("apply", PatchType::Apply),
            ("merge", PatchType::Merge),
            ("strategic", PatchType::Strategic),
        ];
        let r#type = match apply.r#type.as_str() {
            "" => PatchType::Apply,
            name => self.one_of(&format!("{path}.type"), "apply type", name, &types)?,
        };
        let template = (format!("{path}.template"), apply.template.as_str());
        let write = self.write(
            template,
            r#type,
            &apply.subresource,
            apply.impersonation.as_ref(),
        )?;
        self.push(path, Action::Apply(write));
        Ok(())
    }

    fn write(
        &self,
        (path, text): (String, &str),
        r#type: PatchType,
        subresource: &str,
        impersonation: Option<&api::Impersonation>,
    ) -> Result<Write> {
        let template = Template::compile(text, self.functions)
            .map_err(|error| self.program_error(&path, "template", &error))?;
        let non_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let user = impersonation.and_then(|impersonation| non_empty(&impersonation.username));
        Ok(Write {
            path,
            template,
            r#type,
            subresource: non_empty(subresource),
            user,
        })
    }

    pub(super) fn kubelet(&mut self, spec: &api::Spec) -> Result<Option<Arc<KubeletStep>>> {
        let mut steps = spec
            .steps
            .iter()
            .enumerate()
            .filter_map(|(index, step)| Some((index, step.kubelet.as_ref()?)));
        let Some((index, step)) = steps.next() else {
            return Ok(None);
        };
        let path = format!("spec.steps[{index}].kubelet");
        if !self.resource.is_pod() {
            return Err(self.error(
                &path,
                format_args!("a kubelet step is for Pods, not for {}", self.resource),
            ));
        }
        if steps.next().is_some() || !self.actions.is_empty() {
            return Err(self
                .error(&path, "a kubelet step must be the only action of its stage")
                .hint("put the others in a stage of their own; any other stage that matches a pod goes first"));
        }
        if spec.delay.is_some() {
            self.warn(
                "spec.delay",
                "a kubelet step ignores the delay; use its `startAfter` and `runFor`",
            );
        }
        Ok(Some(Arc::new(step.clone())))
    }
}
