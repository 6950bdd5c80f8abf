//! Flags that name the program or the manifests of an add-on that the cluster does not have.

use kwok_api::kwokctl::{AddedOptions, Options, option_rows};
use kwok_api::progress::Reporter;
use serde_json::json;

const SUFFIXES: [&str; 4] = ["Binary", "BinaryTar", "Image", "Manifests"];
/// The options of the control plane and its tools, which need not be components.
const OTHERS: [&str; 4] = ["etcd", "kind", "kube", "kwok"];

pub(crate) fn warn(
    flags: (&Options, &AddedOptions),
    cluster: &kwok_cluster::Cluster,
    reporter: &Reporter,
) {
    let given = [json!(flags.0), json!(flags.1)];
    for row in option_rows().filter(|row| row.meaning.is_some()) {
        let (field, folded) = (row.field, row.field.to_lowercase());
        let mut components = cluster.components().iter();
        if given.iter().any(|it| !it[field].is_null())
            && SUFFIXES.iter().any(|it| field.ends_with(it))
            && !OTHERS.iter().any(|it| field.starts_with(it))
            && !components.any(|it| folded.starts_with(&it.name.replace('-', "")))
        {
            reporter.warn(format_args!(
                "the flag for {field} has no effect: that add-on does not run; name it in --enable"
            ));
        }
    }
}
