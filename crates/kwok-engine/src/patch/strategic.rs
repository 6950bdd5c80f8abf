//! Strategic merge patch, with the merge keys of Pod and Node.

use kwok_lang::limits::{Budget, json_size};
use kwok_lang::{Result, bail};
use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

enum Strategy {
    Replace,
    /// Scalars, merged as a set.
    Union,
    /// Objects, merged with the one that has the same value of this field.
    Key(&'static str),
}

fn strategy(parent: &str, field: &str) -> Strategy {
    let in_container = matches!(
        parent,
        "containers" | "initContainers" | "ephemeralContainers"
    );
    Strategy::Key(match (parent, field) {
        ("metadata", "finalizers") | ("spec", "podCIDRs") => return Strategy::Union,
        ("metadata", "ownerReferences") => "uid",
        ("status", "conditions" | "addresses") => "type",
        ("status", "podIPs" | "hostIPs") | ("spec", "hostAliases") => "ip",
        ("status", "resourceClaimStatuses")
        | ("spec", "containers" | "initContainers" | "ephemeralContainers" | "volumes")
        | ("spec", "imagePullSecrets" | "schedulingGates" | "resourceClaims") => "name",
        ("spec", "topologySpreadConstraints") => "topologyKey",
        (_, "env") if in_container => "name",
        (_, "ports") if in_container => "containerPort",
        (_, "volumeMounts") if in_container => "mountPath",
        (_, "volumeDevices") if in_container => "devicePath",
        _ => return Strategy::Replace,
    })
}

/// The field by which a Pod's or a Node's list is merged; empty for a set of scalars, and `None` if it is replaced.
pub fn merge_key(parent: &str, field: &str) -> Option<&'static str> {
    match strategy(parent, field) {
        Strategy::Replace => None,
        Strategy::Union => Some(""),
        Strategy::Key(key) => Some(key),
    }
}

pub(super) fn merge(object: &mut Value, patch: &Value) -> Result<()> {
    merge_value(object, patch, "", "", &Budget::default())
}

fn merge_value(
    target: &mut Value,
    patch: &Value,
    parent: &str,
    field: &str,
    budget: &Budget,
) -> Result<()> {
    match patch {
        Value::Object(patch) => {
            let mut fields = match target.take() {
                Value::Object(fields) => fields,
                _ => Map::new(),
            };
            merge_fields(&mut fields, patch, field, budget)?;
            *target = fields.into();
        }
        Value::Array(patch) => {
            let items = match target.take() {
                Value::Array(items) => items,
                _ => Vec::new(),
            };
            *target = merge_items(items, patch, parent, field, budget)?.into();
        }
        scalar => *target = scalar.clone(),
    }
    Ok(())
}

fn merge_fields(
    fields: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    name: &str,
    budget: &Budget,
) -> Result<()> {
    match patch
        .get(DIRECTIVE)
        .map(|directive| directive.as_str().unwrap_or_default())
    {
        None | Some("merge") => {}
        Some("replace") => fields.clear(),
        Some("delete") => {
            fields.clear();
            return Ok(());
        }
        Some(other) => bail!("unknown strategic merge directive `$patch: {other}`"),
    }
    if let Some(Value::Array(retained)) = patch.get("$retainKeys") {
        pay_for_pairs(retained, fields.len(), &Strategy::Union, budget)?;
        fields.retain(|key, _| retained.iter().any(|kept| kept == key));
    }
    for (key, value) in patch {
        if let Some(list) = key.strip_prefix("$deleteFromPrimitiveList/") {
            if let (Some(Value::Array(items)), Value::Array(unwanted)) =
                (fields.get_mut(list), value)
            {
                pay_for_pairs(unwanted, items.len(), &Strategy::Union, budget)?;
                items.retain(|item| !unwanted.contains(item));
            }
        } else if value.is_null() {
            fields.remove(key);
        } else if key != DIRECTIVE && key != "$retainKeys" && !key.starts_with("$setElementOrder/")
        {
            merge_value(
                fields.entry(key).or_insert(Value::Null),
                value,
                name,
                key,
                budget,
            )?;
        }
    }
    for (key, order) in patch {
        if let (Some(list), Value::Array(order)) = (key.strip_prefix("$setElementOrder/"), order)
            && let Some(Value::Array(items)) = fields.get_mut(list)
        {
            let strategy = strategy(name, list);
            pay_for_pairs(order, items.len(), &strategy, budget)?;
            items.sort_by_cached_key(|item| position(order, item, &strategy).unwrap_or(usize::MAX));
        }
    }
    Ok(())
}

fn merge_items(
    mut items: Vec<Value>,
    patch: &[Value],
    parent: &str,
    field: &str,
    budget: &Budget,
) -> Result<Vec<Value>> {
    let strategy = strategy(parent, field);
    let replaces = |item: &Value| item[DIRECTIVE] == "replace";
    if matches!(strategy, Strategy::Replace) || patch.iter().any(replaces) {
        return Ok(patch
            .iter()
            .filter(|item| !replaces(item))
            .cloned()
            .collect());
    }
    if let Strategy::Key(key) = strategy
        && patch.iter().any(|item| item.get(key).is_none())
    {
        bail!("an item of {parent}.{field} has no `{key}`, by which that list is merged");
    }
    pay_for_pairs(patch, patch.len() + items.len(), &strategy, budget)?;
    let (deletions, updates): (Vec<_>, Vec<_>) =
        patch.iter().partition(|item| item[DIRECTIVE] == "delete");
    items.retain(|item| {
        !deletions
            .iter()
            .any(|deleted| same(deleted, item, &strategy))
    });

    // Each entry keeps its place in the original list, if it had one.
    let mut untouched: Vec<(usize, Value)> = items.into_iter().enumerate().collect();
    let mut patched: Vec<(Option<usize>, Value)> = Vec::new();
    for update in updates {
        let index = patched
            .iter()
            .position(|(_, item)| same(item, update, &strategy))
            .unwrap_or_else(|| {
                let existing = untouched
                    .iter()
                    .position(|(_, item)| same(item, update, &strategy));
                let (place, item) = existing.map(|index| untouched.remove(index)).unzip();
                patched.push((place, item.unwrap_or_default()));
                patched.len() - 1
            });
        merge_value(&mut patched[index].1, update, parent, field, budget)?;
    }

    // The server's order: the patch's, with each untouched item ahead of those that it used to precede.
    let mut merged = Vec::with_capacity(patched.len() + untouched.len());
    let mut untouched = untouched.into_iter().peekable();
    for (place, item) in patched {
        while let Some((_, earlier)) = untouched.next_if(|(other, _)| Some(*other) < place) {
            merged.push(earlier);
        }
        merged.push(item);
    }
    merged.extend(untouched.map(|(_, item)| item));
    Ok(merged)
}

/// Pays for comparing each of `items` with so many others.
fn pay_for_pairs(
    items: &[Value],
    others: usize,
    strategy: &Strategy,
    budget: &Budget,
) -> Result<()> {
    const COMPARISON: usize = 64;
    let compared = |item: &Value| match strategy {
        Strategy::Key(key) => json_size(&item[key]),
        _ => json_size(item),
    };
    let once: usize = items.iter().map(|item| COMPARISON + compared(item)).sum();
    budget.spend((once + COMPARISON).saturating_mul(others))
}

fn same(a: &Value, b: &Value, strategy: &Strategy) -> bool {
    match strategy {
        Strategy::Key(key) => a[key] == b[key],
        _ => a == b,
    }
}

fn position(items: &[Value], wanted: &Value, strategy: &Strategy) -> Option<usize> {
    items.iter().position(|item| same(item, wanted, strategy))
}
