use std::sync::OnceLock;

use serde_json::Value;

/// An object being matched or rendered.
///
/// Templates, CEL and ordinary jq selectors read the JSON in place. Only other jq programs need a
/// converted copy, which is made on first use and shared between them.
pub struct Subject<'a> {
    object: &'a Value,
    jq_view: OnceLock<jaq_json::Val>,
}

impl<'a> Subject<'a> {
    pub fn new(object: &'a Value) -> Self {
        Self {
            object,
            jq_view: OnceLock::new(),
        }
    }

    pub fn object(&self) -> &'a Value {
        self.object
    }

    pub(crate) fn jq_view(&self, convert: impl FnOnce(&Value) -> jaq_json::Val) -> jaq_json::Val {
        self.jq_view.get_or_init(|| convert(self.object)).clone()
    }
}
