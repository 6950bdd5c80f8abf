//! Which proxy the environment names for an address. The rules are Go's, so that we agree with kubectl.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use ipnet::IpNet;

/// The URL of the proxy for `url`, from `HTTPS_PROXY` or `HTTP_PROXY`, and `NO_PROXY`.
pub fn proxy_for(url: &str) -> Option<String> {
    choose(&url.parse().ok()?, |name| std::env::var(name).ok())
}

fn choose(url: &Uri, environment: impl Fn(&str) -> Option<String>) -> Option<String> {
    let variable = |name: &str| {
        let set = |name: &str| environment(name).filter(|value| !value.is_empty());
        set(name).or_else(|| set(&name.to_lowercase()))
    };
    let (proxy, default_port) = match url.scheme_str()? {
        "https" => (variable("HTTPS_PROXY")?, 443),
        "http" => (variable("HTTP_PROXY")?, 80),
        _ => return None,
    };
    let host = url.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = url.port_u16().unwrap_or(default_port);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let exemptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let mut exemptions = exemptions.split(',').map(str::trim);
    if is_loopback || exemptions.any(|entry| exempts(entry, &host, port)) {
        return None;
    }
    Some(match proxy.contains("://") {
        true => proxy,
        false => format!("http://{proxy}"),
    })
}

/// An entry that means nothing matches nothing.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address)
            || entry.parse() == Ok(SocketAddr::new(address, port))
            || entry.parse().is_ok_and(|net: IpNet| net.contains(&address));
    }
    let domain = match entry.rsplit_once(':') {
        Some((domain, wanted)) if wanted.is_empty() || wanted.parse() == Ok(port) => domain,
        Some(_) => return false,
        None => entry,
    };
    match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        choose(&url.parse().unwrap(), |name| {
            let found = variables.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (url, no_proxy, is_direct) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]:6443", "localhost,<local>", true),
            ("https://localhost", "localhost 127.0.0.1", true),
            ("https://api.example.com", "localhost,127.0.0.1,", false),
            ("https://api.example.com", ",localhost", false),
            ("https://api.example.com", "localhost,*", true),
            ("https://api.example.com", "x, Example.COM ", true),
            ("https://example.com", "example.com", true),
            ("https://example.com", ".example.com", false),
            ("https://api.example.com", "*.example.com", true),
            ("https://notexample.com", "example.com", false),
            ("https://example.com", "example.com:443", true),
            ("https://example.com:6443", "example.com:443", false),
            ("https://10.1.2.3", "10.0.0.0/8", true),
            ("https://10.1.2.3", "2.3", false),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "10.1.2.3:443", false),
            ("https://[2001:db8::1]", "2001:db8::1", true),
        ] {
            let chosen = proxy(url, &[("HTTPS_PROXY", "p:1"), ("no_proxy", no_proxy)]);
            assert_eq!(chosen.is_none(), is_direct, "{url} with {no_proxy:?}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable() {
        let variables = [
            ("https_proxy", "socks5://s:1"),
            ("HTTP_PROXY", "h:2"),
            ("ALL_PROXY", "a:3"),
        ];
        assert_eq!(proxy("https://x", &variables).unwrap(), "socks5://s:1");
        assert_eq!(proxy("http://x", &variables).unwrap(), "http://h:2");
        assert_eq!(proxy("https://x", &variables[1..]), None);
    }
}
