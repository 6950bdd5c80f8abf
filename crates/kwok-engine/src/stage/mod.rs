//! A compiled stage.

mod action;
mod compile;
mod selector;
mod source;
mod timing;

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use kwok_api::kubelet_step::KubeletStep;
use kwok_api::{Diagnostic, Document};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use self::action::Action;
pub(crate) use self::compile::Dialect;
pub(crate) use self::selector::Requirement;
pub(crate) use self::source::Reading;
pub(crate) use self::timing::Wait;
use self::timing::{Delay, Weight};
use crate::builtin::{HEARTBEAT_PREFIX, Set};
use crate::{Effect, Error, Finalizers, Functions, Host, ResourceRef, StageError, Subject, host};

/// A Stage whose selectors, expressions and templates have all compiled.
pub struct Stage {
    name: String,
    resource: ResourceRef,
    /// `None` matches nothing.
    selector: Option<Vec<Requirement>>,
    weight: Weight,
    delay: Option<Delay>,
    actions: Vec<Action>,
    kubelet: Option<Arc<KubeletStep>>,
    immediate_next: bool,
    content_hash: u64,
    set: Option<Set>,
    document: Document,
}

impl Stage {
    /// Returns the stage and warnings about it, or the first thing in it that cannot work.
    pub fn compile(document: &Document) -> Result<(Self, Vec<Diagnostic>), Diagnostic> {
        compile::stage(document, Dialect::Live)
    }

    pub(crate) fn compile_as(document: &Document, dialect: Dialect) -> Result<Self, Diagnostic> {
        compile::stage(document, dialect).map(|(stage, _)| stage)
    }

    pub(crate) fn of_set(self, set: Set) -> Self {
        Self {
            set: Some(set),
            ..self
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn resource(&self) -> &ResourceRef {
        &self.resource
    }

    /// The built-in set that the stage came from, or `None` for a user's.
    pub fn builtin_set(&self) -> Option<Set> {
        self.set
    }

    pub fn document(&self) -> &Document {
        &self.document
    }

    /// `immediateNextStage`: match the reply to the last write without waiting for the watch.
    pub fn immediate_next(&self) -> bool {
        self.immediate_next
    }

    /// Equal for stages of the same name and spec.
    pub fn content_hash(&self) -> u64 {
        self.content_hash
    }

    pub fn kubelet(&self) -> Option<&Arc<KubeletStep>> {
        self.kubelet.as_ref()
    }

    /// Whether the stage keeps a Node's status fresh, as its name tells.
    pub fn is_heartbeat(&self) -> bool {
        self.resource.is_node() && self.name.starts_with(HEARTBEAT_PREFIX)
    }

    /// Renders every step against the same version of the object. If one fails, none is returned.
    pub fn render(
        &self,
        subject: &Subject,
        host: &mut dyn Host,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Vec<Effect>, StageError> {
        self.effects(subject, host, now, rng)
            .map_err(|error| self.error(error))
    }

    /// As [`Self::render`], with an error that knows whether it [is a limit](Error::is_limit).
    pub fn effects(
        &self,
        subject: &Subject,
        host: &mut dyn Host,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Vec<Effect>, Error> {
        self.render_with(
            subject,
            &mut |function, args| host::call(host, function, args),
            now,
            rng,
        )
    }

    pub(crate) fn render_with(
        &self,
        subject: &Subject,
        functions: &mut Functions,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Vec<Effect>, Error> {
        let mut effects = Vec::with_capacity(self.actions.len());
        for action in &self.actions {
            effects.extend(action.render(subject.object(), functions, now, rng)?);
        }
        Ok(effects)
    }

    pub(crate) fn selector(&self) -> Option<&[Requirement]> {
        self.selector.as_deref()
    }

    pub(crate) fn matches(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<bool, Error> {
        let Some(selector) = &self.selector else {
            return Ok(false);
        };
        for requirement in selector {
            if !requirement
                .holds(subject, now, rng)
                .map_err(|error| error.within(requirement))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` is an invalid weight, which loses to every valid one.
    pub(crate) fn weight(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        warnings: &mut Vec<StageError>,
    ) -> Option<u64> {
        self.weight.evaluate(subject, now, rng, &mut |message| {
            warnings.push(self.error(message))
        })
    }

    pub(crate) fn has_weight(&self) -> bool {
        self.weight.fallback != 0 || self.weight.source.is_some()
    }

    pub(crate) fn has_delay(&self) -> bool {
        self.delay.is_some()
    }

    pub(crate) fn wait(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        warnings: &mut Vec<StageError>,
    ) -> Wait {
        let Some(delay) = &self.delay else {
            return Wait::default();
        };
        delay.evaluate(subject, now, rng, &mut |message| {
            warnings.push(self.error(message))
        })
    }

    /// What the weight and delay read from the object, apart from time and chance.
    pub(crate) fn readings(&self, subject: &Subject) -> impl Iterator<Item = Reading> {
        let delay = self
            .delay
            .iter()
            .flat_map(|delay| [&delay.duration_from, &delay.jitter_from]);
        delay
            .chain([&self.weight.source])
            .flatten()
            .map(|source| source.read(subject, Timestamp::UNIX_EPOCH, &mut fixed_rng()))
    }

    pub(crate) fn finalizer_edits(&self) -> impl Iterator<Item = &Finalizers> {
        self.actions.iter().filter_map(|action| match action {
            Action::Fixed(Effect::Finalizers(edit)) => Some(edit),
            _ => None,
        })
    }

    /// A problem of this stage's.
    #[doc(hidden)]
    pub fn error(&self, message: impl ToString) -> StageError {
        StageError {
            stage: self.name.clone(),
            message: message.to_string(),
        }
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stage({}, {})", self.name, self.resource)
    }
}

/// For evaluations whose result must not depend on chance.
pub(crate) fn fixed_rng() -> SmallRng {
    SmallRng::seed_from_u64(0)
}
