//! etcd's files, tools and quota. Talking to a running one is `kwok_client::etcd`.

pub(crate) mod database;
pub(crate) mod file;
pub(crate) mod space;
pub(crate) mod tools;
