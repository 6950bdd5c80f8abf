//! Label selectors, in their structured form and as text such as `app=web,tier in (a,b),!old`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelRequirement {
    pub key: String,
    pub operator: LabelOperator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a selector term; write key=value, key!=value, key in (a,b), key or !key")]
pub struct SelectorError(String);

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Matches a `labels` or `annotations` mapping; null counts as empty.
    pub fn matches(&self, labels: &Value) -> bool {
        self.matches_with(|key| labels.get(key)?.as_str())
    }

    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        (self.match_labels.iter()).all(|(key, value)| label(key) == Some(value))
            && (self.match_expressions.iter()).all(|term| term.matches(label(&term.key)))
    }
}

impl LabelRequirement {
    fn matches(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|v| v == value));
        let order = || {
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(value?.parse::<i64>().ok()?.cmp(&bound))
        };
        match self.operator {
            LabelOperator::In => listed(),
            LabelOperator::NotIn => !listed(),
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
            LabelOperator::Gt => order().is_some_and(|order| order.is_gt()),
            LabelOperator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    fn parse(term: &str) -> Option<Self> {
        let is_word = |text: &str| !text.contains(|c: char| c.is_whitespace() || is_symbol(c));
        let end = term.find(|c: char| c.is_whitespace() || is_symbol(c));
        let (key, rest) = term.split_at(end.unwrap_or(term.len()));
        let rest = rest.trim_start();
        let set = |word: &str| {
            let list = rest.strip_prefix(word)?.trim_start();
            Some(
                list.strip_prefix('(')?
                    .strip_suffix(')')?
                    .split(',')
                    .collect(),
            )
        };
        let single = |symbol: &str| Some(vec![rest.strip_prefix(symbol)?]);
        let (key, operator, values): (_, _, Vec<&str>) = if key.is_empty() {
            let key = rest.strip_prefix('!')?.trim_start();
            (key, LabelOperator::DoesNotExist, Vec::new())
        } else if rest.is_empty() {
            (key, LabelOperator::Exists, Vec::new())
        } else if let Some(values) = single("==").or(single("=")).or(set("in")) {
            (key, LabelOperator::In, values)
        } else if let Some(values) = single("!=").or(set("notin")) {
            (key, LabelOperator::NotIn, values)
        } else if let Some(values) = single(">") {
            (key, LabelOperator::Gt, values)
        } else {
            (key, LabelOperator::Lt, single("<")?)
        };
        let values: Vec<String> = values.iter().map(|v| v.trim().to_owned()).collect();
        let compares = matches!(operator, LabelOperator::Gt | LabelOperator::Lt);
        let fits = |value: &String| is_word(value) && (!compares || value.parse::<i64>().is_ok());
        (!key.is_empty() && is_word(key) && values.iter().all(fits)).then(|| Self {
            key: key.to_owned(),
            operator,
            values,
        })
    }
}

fn is_symbol(c: char) -> bool {
    "=!<>(),".contains(c)
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut selector = Self::default();
        if text.trim().is_empty() {
            return Ok(selector);
        }
        let mut in_set = false;
        for term in text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        }) {
            let term = term.trim();
            let parsed = LabelRequirement::parse(term).ok_or_else(|| SelectorError(term.into()))?;
            selector.match_expressions.push(parsed);
        }
        Ok(selector)
    }
}

impl fmt::Display for LabelRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match (self.operator, self.values.len()) {
            (LabelOperator::In, 1) => write!(f, "{key}={values}"),
            (LabelOperator::In, _) => write!(f, "{key} in ({values})"),
            (LabelOperator::NotIn, 1) => write!(f, "{key}!={values}"),
            (LabelOperator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (LabelOperator::Exists, _) => write!(f, "{key}"),
            (LabelOperator::DoesNotExist, _) => write!(f, "!{key}"),
            (LabelOperator::Gt, _) => write!(f, "{key}>{values}"),
            (LabelOperator::Lt, _) => write!(f, "{key}<{values}"),
        }
    }
}

/// The text form, as the API's `labelSelector` parameter takes it.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = (self.match_labels.iter()).map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(ToString::to_string);
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}
