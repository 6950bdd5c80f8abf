//! The template functions `AddIP` and `AddCIDR`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

pub(super) fn add_ip(address: &str, count: &Value) -> Result<String, String> {
    let parsed = address
        .parse()
        .map_err(|_| format!("{address:?} is not an IP address"))?;
    Ok(advance(parsed, count, 0)?.to_string())
}

pub(super) fn add_cidr(block: &str, count: &Value) -> Result<String, String> {
    let parsed: IpNet = block
        .parse()
        .map_err(|_| format!("{block:?} is not a CIDR"))?;
    let host_bits = parsed.max_prefix_len() - parsed.prefix_len();
    Ok(format!(
        "{}/{}",
        advance(parsed.addr(), count, host_bits)?,
        parsed.prefix_len()
    ))
}

/// The address `count` steps of 2^`bits` further on.
fn advance(address: IpAddr, count: &Value, bits: u8) -> Result<IpAddr, String> {
    let steps = count.as_u64().or_else(|| count.as_str()?.parse().ok());
    let steps = steps.ok_or_else(|| format!("{count} is not a count"))?;
    let distance = 1u128
        .checked_shl(bits.into())
        .and_then(|step| step.checked_mul(steps.into()));
    let moved = distance.or((steps == 0).then_some(0)).and_then(|distance| {
        Some(match address {
            IpAddr::V4(v4) => {
                Ipv4Addr::from_bits(v4.to_bits().checked_add(distance.try_into().ok()?)?).into()
            }
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().checked_add(distance)?).into(),
        })
    });
    moved.ok_or_else(|| format!("{steps} steps from {address} pass the last address"))
}
