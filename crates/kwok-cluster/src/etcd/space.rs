//! A full etcd, and the way back.

use kwok_api::{Error, ErrorKind};
use kwok_client::etcd::Etcd;

use crate::layout::Layout;

pub(crate) const QUOTA_FLAG: &str = "quota-backend-bytes";

pub(crate) async fn is_full(etcd: &Etcd) -> bool {
    etcd.full_members().await.is_ok_and(|full| !full.is_empty())
}

/// Drops old versions of objects, which no client can rely on, and lets etcd take writes again.
pub(crate) async fn reclaim(etcd: &Etcd, quota: Option<u64>, layout: &Layout) -> Result<(), Error> {
    // It refuses if there is nothing new to compact.
    let _ = etcd.compact(etcd.status().await?.revision).await;
    etcd.defragment().await?;

    let size = etcd.status().await?.database_bytes;
    // With less room than this, the next few writes would only raise the alarm again.
    if let Some(quota) = quota.filter(|quota| size > quota / 4 * 3) {
        let mebibytes = ((size.max(quota) * 2) >> 20) + 1;
        let larger = format!("start cluster --etcd-quota-backend-size {mebibytes}Mi");
        let message = format!("etcd is full: the objects take {size} of the {quota} bytes allowed");
        return Err(Error::of(ErrorKind::StorageFull, message)
            .hint(format!("raise the quota with: {}", layout.command(&larger))));
    }
    for member in etcd.full_members().await? {
        etcd.lift_space_alarm(member).await?;
    }
    Ok(())
}
