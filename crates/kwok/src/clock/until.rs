//! What a fast-forward waits for, in the terms of `kubectl wait --for`.

use jsonpath_rust::JsonPath;
use kwok_api::object::{items, text};
use kwok_api::{Error, ErrorKind};
use kwok_client::{Client, Request};
use serde_json::Value;

use crate::Result;
use crate::internal::explain::Subject;

pub(super) struct Until<'a> {
    subject: Subject<'a>,
    test: Test<'a>,
}

#[derive(Debug, PartialEq)]
enum Test<'a> {
    Exists,
    IsGone,
    Condition {
        kind: &'a str,
        status: &'a str,
    },
    Path {
        path: String,
        value: Option<&'a str>,
    },
}

/// Read after each step and not watched, since the clock would not wait for us to hear of a change.
pub(super) struct Goal<'a> {
    client: Client,
    read: Request,
    test: Test<'a>,
}

impl<'a> Until<'a> {
    pub(super) fn parse(goal: &'a str, namespace: &'a str) -> Result<Self> {
        // Some names hold colons.
        let splits = goal
            .match_indices(':')
            .map(|(at, _)| (&goal[..at], &goal[at + 1..]));
        let mut readings = splits.filter_map(|(object, test)| Some((object, Test::parse(test)?)));
        let (object, test) = readings.next().ok_or_else(|| {
            Error::of(ErrorKind::Input, format!("{goal:?} is nothing to wait for")).hint(
                "write KIND/NAME: and then condition=TYPE[=STATUS], jsonpath={PATH}[=VALUE], create or delete",
            )
        })?;
        let subject = Subject::new(object, namespace)?;
        Ok(Self { subject, test })
    }

    pub(super) async fn on(self, client: Client) -> Result<Goal<'a>> {
        let ((_, read), test) = (self.subject.locate(&client).await?, self.test);
        Ok(Goal { client, read, test })
    }
}

impl Goal<'_> {
    /// The inner error says how things stand.
    pub(super) async fn check(&self) -> Result<Result<(), String>> {
        let object = match self.client.send_retrying(self.read.clone()).await {
            Err(error) if error.is_not_found() => None,
            reply => Some(serde_json::from_slice(&reply?).map_err(kwok_client::Error::from)?),
        };
        Ok(self.test.apply(object.as_ref()))
    }
}

impl<'a> Test<'a> {
    fn parse(test: &'a str) -> Option<Self> {
        match test.split_once('=') {
            None if test == "create" => Some(Self::Exists),
            None if test == "delete" => Some(Self::IsGone),
            Some(("condition", wanted)) if !wanted.is_empty() => {
                let (kind, status) = wanted.split_once('=').unwrap_or((wanted, "True"));
                Some(Self::Condition { kind, status })
            }
            Some(("jsonpath", wanted)) => {
                let (path, rest) = wanted
                    .trim_start_matches('\'')
                    .strip_prefix('{')?
                    .split_once('}')?;
                let (path, rest) = (format!("${path}"), rest.trim_start_matches('\''));
                let value = rest.strip_prefix('=');
                let is_sound =
                    Value::Null.query(&path).is_ok() && (value.is_some() || rest.is_empty());
                is_sound.then_some(Self::Path { path, value })
            }
            _ => None,
        }
    }

    fn apply(&self, object: Option<&Value>) -> Result<(), String> {
        let (found, wanted): (Vec<&Value>, _) = match (self, object) {
            (Self::IsGone, None) | (Self::Exists, Some(_)) => return Ok(()),
            (Self::IsGone, Some(_)) => return Err("it is still there".to_owned()),
            (_, None) => return Err("there is no such object".to_owned()),
            (Self::Condition { kind, status }, Some(object)) => {
                let generation = object["metadata"]["generation"].as_u64();
                let is_current = |it: &&Value| {
                    let seen = it["observedGeneration"].as_u64();
                    let seen = seen.or(object["status"]["observedGeneration"].as_u64());
                    seen.is_none() || seen >= generation
                };
                let conditions = items(&object["status"]["conditions"]).iter();
                let named = conditions.filter(|it| text(&it["type"]).eq_ignore_ascii_case(kind));
                (
                    named.filter(is_current).map(|it| &it["status"]).collect(),
                    Some(*status),
                )
            }
            (Self::Path { path, value }, Some(object)) => {
                (object.query(path).unwrap_or_default(), *value)
            }
        };
        let shown = |value: &&Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let found: Vec<String> = found.iter().map(shown).collect();
        let matches = |it: &String| match (self, wanted) {
            (Self::Condition { .. }, Some(wanted)) => it.eq_ignore_ascii_case(wanted),
            _ => wanted.is_none_or(|wanted| it == wanted),
        };
        match found.first() {
            None => Err("it is not set".to_owned()),
            Some(_) if found.iter().any(matches) => Ok(()),
            Some(first) => Err(format!("it is {first}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn goals_are_read_and_judged_as_kubectl_wait_does() {
        let job = json!({"metadata": {"generation": 2}, "status": {"failed": 3, "conditions": [
            {"type": "Failed", "status": "True"},
            {"type": "Old", "status": "True", "observedGeneration": 1},
        ]}});
        let judge = |test: &str, object| {
            let goal = format!("role/system:a:{test}");
            let until = Until::parse(&goal, "default").unwrap();
            until.test.apply(object).err().unwrap_or("holds".into())
        };
        for (test, verdict) in [
            ("condition=failed", "holds"),
            ("condition=Failed=false", "it is True"),
            ("condition=Old", "it is not set"),
            ("jsonpath={.status.failed}=3", "holds"),
            ("jsonpath='{.status.failed}'=4", "it is 3"),
            ("jsonpath={.status.succeeded}", "it is not set"),
            (
                r#"jsonpath={.status.conditions[?(@.type=="Failed")].status}=True"#,
                "holds",
            ),
            ("create", "holds"),
            ("delete", "it is still there"),
        ] {
            assert_eq!(judge(test, Some(&job)), verdict, "{test}");
        }
        assert_eq!(judge("delete", None), "holds");
        assert_eq!(judge("create", None), "there is no such object");
        for wrong in [
            "job/a",
            "job/a:Complete",
            "job:delete",
            "job/a:condition=",
            "job/a:jsonpath={[}",
            "job/a:jsonpath={.a}b",
        ] {
            assert!(Until::parse(wrong, "default").is_err(), "{wrong}");
        }
    }
}
