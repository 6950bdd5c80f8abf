//! Encodings, hashes and URLs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::limits::Cost::{Lookup, Parse, Scan, Slow};
use crate::template::function::{Call, Function, function as f};
use crate::template::text::to_be_indented;
use crate::template::value::Val;

const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const URL: &str = r"^(?:(?<scheme>[^:/?#]+):)?(?://(?:(?<userinfo>[^/?#]*)@)?(?<host>(?<hostname>\[[^\]]*\]|[^:/?#]*)[^/?#]*))?(?<path>[^?#]*)(?:\?(?<query>[^#]*))?(?:#(?<fragment>.*))?";

pub(super) static FUNCTIONS: &[Function] =
    &[
        f("toRawJson", 1..=1, Parse, |c| {
            Ok(c.args[0].to_json().to_string().into())
        }),
        f("toJson", 1..=1, Parse, |c| {
            Ok(escape_html(&c.args[0].to_json().to_string()).into())
        }),
        f("toPrettyJson", 1..=1, Parse, |c| {
            Ok(escape_html(&format!("{:#}", to_be_indented(&c.args[0], c.budget)?)).into())
        }),
        f("fromJson", 1..=1, Scan, |c| {
            crate::json_text::admit(c.text(0)?.as_bytes(), c.budget)?;
            Ok(serde_json::from_str::<Value>(&c.text(0)?)
                .map_or(Val::Nil, |value| Val::copied(&value)))
        }),
        f("b64enc", 1..=1, Scan, |c| {
            Ok(STANDARD.encode(&*c.text(0)?).into())
        }),
        f("b64dec", 1..=1, Scan, |c| {
            decoded(STANDARD.decode(&*c.text(0)?).ok())
        }),
        f("b32enc", 1..=1, Slow, |c| {
            Ok(to_base32(c.text(0)?.as_bytes()).into())
        }),
        f("b32dec", 1..=1, Slow, |c| decoded(from_base32(&c.text(0)?))),
        f("sha1sum", 1..=1, Parse, |c| {
            hash(c, &digest::SHA1_FOR_LEGACY_USE_ONLY)
        }),
        f("sha256sum", 1..=1, Parse, |c| hash(c, &digest::SHA256)),
        f("sha512sum", 1..=1, Parse, |c| hash(c, &digest::SHA512)),
        f("adler32sum", 1..=1, Parse, |c| {
            let sums = |(low, high): (u32, u32), byte| {
                (
                    (low + u32::from(byte)) % 65521,
                    (high + low + u32::from(byte)) % 65521,
                )
            };
            let (low, high) = c.text(0)?.bytes().fold((1, 0), sums);
            Ok((high << 16 | low).to_string().into())
        }),
        f("randBytes", 1..=1, Lookup, |c| {
            let mut bytes = vec![0; c.count(0, 2)?];
            c.budget.pay(Parse, bytes.len(), 0)?;
            c.rng.fill_bytes(&mut bytes);
            Ok(STANDARD.encode(bytes).into())
        }),
        f("uuidv4", 0..=0, Lookup, |c| {
            Ok(uuid::Builder::from_random_bytes(rand::Rng::random(c.rng))
                .into_uuid()
                .to_string()
                .into())
        }),
        f("urlParse", 1..=1, Scan, |c| {
            let (pattern, text) = (
                c.regexes.get(URL, Default::default(), c.budget)?,
                c.text(0)?,
            );
            let parts = pattern
                .matches(text.as_bytes(), c.budget)
                .next()
                .transpose()?;
            let part = |name| {
                let span = parts
                    .as_ref()
                    .and_then(|parts| parts.groups.get_group_by_name(name));
                span.map_or("", |span| &text[span.range()])
            };
            let names = [
                "scheme", "userinfo", "host", "hostname", "path", "query", "fragment", "opaque",
            ];
            Ok(Val::dict(
                names.map(|name| (name.to_owned(), part(name).into())),
            ))
        }),
        f("urlJoin", 1..=1, Scan, |c| {
            let part = |before, name, after| match c.args[0].get(name).filter(Val::is_true) {
                Some(value) => format!("{before}{value}{after}"),
                None => String::new(),
            };
            let (host, path) = (
                part("", "userinfo", "@") + &part("", "host", ""),
                part("", "path", ""),
            );
            let slash = if !host.is_empty() && !path.is_empty() && !path.starts_with('/') {
                "/"
            } else {
                ""
            };
            let slashes = if host.is_empty() { "" } else { "//" };
            Ok(format!(
                "{}{slashes}{host}{slash}{path}{}{}",
                part("", "scheme", ":"),
                part("?", "query", ""),
                part("#", "fragment", "")
            )
            .into())
        }),
    ];

fn escape_html(json: &str) -> String {
    json.replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
}

fn hash<'a>(call: &Call, algorithm: &'static digest::Algorithm) -> Result<Val<'a>> {
    Ok(hex::encode(digest::digest(algorithm, call.text(0)?.as_bytes())).into())
}

fn decoded<'a>(bytes: Option<Vec<u8>>) -> Result<Val<'a>> {
    bytes
        .map(|bytes| String::from_utf8_lossy(&bytes).as_ref().into())
        .ok_or_else(|| Error::new("the text is not in that encoding"))
}

fn to_base32(bytes: &[u8]) -> String {
    let encode_group = |group: &[u8]| {
        let bits = (0..5).fold(0u64, |bits, at| {
            bits << 8 | u64::from(group.get(at).copied().unwrap_or(0))
        });
        let used = (group.len() * 8).div_ceil(5);
        (0..8).map(move |at| {
            if at < used {
                char::from(BASE32[(bits >> (35 - 5 * at)) as usize & 31])
            } else {
                '='
            }
        })
    };
    bytes.chunks(5).flat_map(encode_group).collect()
}

fn from_base32(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for group in text.trim_end_matches('=').as_bytes().chunks(8) {
        let digit = |at| {
            group.get(at).map_or(Some(0), |digit| {
                BASE32.iter().position(|known| known == digit)
            })
        };
        let bits = (0..8).try_fold(0u64, |bits, at| Some(bits << 5 | digit(at)? as u64))?;
        bytes.extend(&bits.to_be_bytes()[3..3 + group.len() * 5 / 8]);
    }
    Some(bytes)
}
