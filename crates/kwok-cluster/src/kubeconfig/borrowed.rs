//! One context out of a kubeconfig that someone else wrote.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kwok_api::object::{items, text};
use kwok_api::{Context as _, Error, ErrorKind, yaml};
use serde_json::{Value, json};

use super::Context;

const PEM_FIELDS: [&str; 3] = ["certificate-authority", "client-certificate", "client-key"];

impl Context {
    /// The context called `wanted` in the file, or else its current one, under a new `name`.
    /// The paths in it become absolute.
    pub(crate) fn read(path: &Path, wanted: Option<&str>, name: String) -> Result<Self, Error> {
        let shown = path.display().to_string();
        let wrong =
            |what: String| Error::of(ErrorKind::Input, format!("the kubeconfig {shown} {what}"));
        let bytes =
            std::fs::read(path).map_err(|error| wrong(format!("cannot be read: {error}")))?;
        let documents = yaml::read_documents(&bytes, &shown)?;
        let config = documents.first().map_or(&Value::Null, |it| &it.value);
        let contexts = items(&config["contexts"]).iter();
        let names: Vec<&str> = contexts.map(|it| text(&it["name"])).collect();
        if names.is_empty() {
            return Err(wrong("has no contexts".to_owned()));
        }
        let find = |kind: &str, name: &str| {
            let list = items(&config[format!("{kind}s")]);
            let found = list.iter().find(|it| it["name"] == name);
            let found = found.map(|it| it[kind].clone()).filter(Value::is_object);
            found.ok_or_else(|| wrong(format!("has no {kind} {name:?}")))
        };
        let context = match wanted.unwrap_or(text(&config["current-context"])) {
            "" => Err(wrong("has no current context".to_owned())),
            name => find("context", name),
        };
        let choices = format!("choose one with --from-context: {}", names.join(", "));
        let context = context.map_err(|error| error.hint(choices))?;
        let mut cluster = find("cluster", text(&context["cluster"]))?;
        if text(&cluster["server"]).is_empty() {
            return Err(wrong("names no server".to_owned()));
        }
        // As with kubectl, a user who is not listed has no credentials.
        let mut user = find("user", text(&context["user"])).unwrap_or_else(|_| json!({}));

        let anchor = |value: Option<&mut Value>| {
            if let Some(value) = value.filter(|value| !text(value).is_empty()) {
                let directory = path.parent().unwrap_or(path);
                *value = directory.join(text(value)).to_string_lossy().into();
            }
        };
        for field in PEM_FIELDS.into_iter().chain(["tokenFile"]) {
            anchor(cluster.get_mut(field));
            anchor(user.get_mut(field));
        }
        // A bare name is looked for on PATH.
        let plugin = user.pointer_mut("/exec/command");
        anchor(plugin.filter(|command| text(command).contains('/')));
        Ok(Self {
            name,
            cluster,
            user,
            namespace: context["namespace"].as_str().map(str::to_owned),
        })
    }

    pub(crate) fn server(&self) -> &str {
        text(&self.cluster["server"])
    }

    /// With the content of its certificate files in place of their names.
    pub(crate) fn self_contained(mut self) -> Result<Self, Error> {
        for part in [&mut self.cluster, &mut self.user] {
            for field in PEM_FIELDS {
                let (file, data) = (
                    kwok_api::object::remove(part, "", field),
                    format!("{field}-data"),
                );
                let file = file.as_ref().map(text).unwrap_or_default();
                if !file.is_empty() && text(&part[&data]).is_empty() {
                    part[data] = BASE64_STANDARD.encode(fs_err::read(file)?).into();
                }
            }
        }
        Ok(self)
    }

    /// The authority that signed the server's certificate, as PEM; empty if it names none.
    pub(crate) fn authority(&self) -> Result<Vec<u8>, Error> {
        let cluster = self.clone().self_contained()?.cluster;
        let data: String = text(&cluster["certificate-authority-data"])
            .split_whitespace()
            .collect();
        BASE64_STANDARD
            .decode(data)
            .context("cannot read certificate-authority-data")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_anchored_at_the_file_and_other_fields_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("config");
        let config = "current-context: a
contexts:
- {name: a, context: {cluster: c, user: bare, namespace: team}}
- {name: b, context: {cluster: c, user: near}}
clusters: [{name: c, cluster: {server: 'https://c.example', certificate-authority: ca.pem, tls-server-name: other}}]
users:
- {name: bare, user: {exec: {command: aws}}}
- {name: near, user: {exec: {command: bin/login}, tokenFile: /token}}
";
        std::fs::write(&path, config).unwrap();
        std::fs::write(directory.path().join("ca.pem"), "PEM").unwrap();
        let read = |wanted| Context::read(&path, wanted, "ours".to_owned()).unwrap();

        let current = read(None);
        assert_eq!(current.user["exec"]["command"], "aws");
        assert_eq!(current.namespace.as_deref(), Some("team"));
        assert_eq!(current.cluster["tls-server-name"], "other");
        assert_eq!(current.authority().unwrap(), b"PEM");
        let plugin = directory.path().join("bin/login");
        assert_eq!(
            read(Some("b")).user,
            json!({"exec": {"command": plugin}, "tokenFile": "/token"})
        );
    }
}
