//! `kwokctl proxy` and `kwokctl explore`, with real clients and controllers.

mod explore;
mod proxy;
