use std::fmt;

/// A right whose lack made the apiserver's authorizer refuse a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MissingRight {
    user: String,
    verb: String,
    resource: String,
    group: String,
}

impl MissingRight {
    /// Reads the text of a refusal. Nothing else tells the authorizer's 403 from that of a quota or a webhook.
    pub fn named_in(refusal: &str) -> Option<Self> {
        let (_, rest) = refusal.split_once("forbidden: User \"")?;
        let (user, rest) = rest.split_once("\" cannot ")?;
        let (verb, rest) = rest.split_once(" resource \"")?;
        let (resource, rest) = rest.split_once("\" in API group \"")?;
        let (group, _) = rest.split_once('"')?;
        Some(Self {
            user: user.to_owned(),
            // Whoever lists goes on to watch.
            verb: match verb {
                "list" | "watch" => "list, watch".to_owned(),
                verb => verb.to_owned(),
            },
            resource: resource.to_owned(),
            group: group.to_owned(),
        })
    }
}

/// The way out, with a rule that can be pasted into a ClusterRole.
impl fmt::Display for MissingRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            user,
            verb,
            resource,
            group,
        } = self;
        write!(
            f,
            "add this rule to a ClusterRole of {user}: \
             {{apiGroups: ['{group}'], resources: [{resource}], verbs: [{verb}]}}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authorizers_refusal_names_a_right() {
        let rule = |text| MissingRight::named_in(text).map(|right| right.to_string());
        assert_eq!(
            rule(r#"jobs.batch "j" is forbidden: User "u" cannot patch resource "jobs/status" in API group "batch" in the namespace "n""#).unwrap(),
            "add this rule to a ClusterRole of u: {apiGroups: ['batch'], resources: [jobs/status], verbs: [patch]}"
        );
        assert_eq!(rule(r#"pods "p" is forbidden: exceeded quota: q"#), None);
    }
}
