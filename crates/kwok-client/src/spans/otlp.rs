//! OTLP's messages. Field numbers are those of OpenTelemetry's trace.proto and common.proto.

use jiff::Timestamp;

use crate::etcd::protobuf::Message;

mod span {
    pub(super) const TRACE_ID: u64 = 1;
    pub(super) const ID: u64 = 2;
    pub(super) const PARENT_ID: u64 = 4;
    pub(super) const NAME: u64 = 5;
    pub(super) const KIND: u64 = 6;
    pub(super) const START: u64 = 7;
    pub(super) const END: u64 = 8;
    pub(super) const ATTRIBUTES: u64 = 9;
    pub(super) const STATUS: u64 = 15;
}

mod status {
    pub(super) const MESSAGE: u64 = 2;
    pub(super) const CODE: u64 = 3;
    pub(super) const CODE_ERROR: u64 = 2;
}

mod attribute {
    pub(super) const KEY: u64 = 1;
    pub(super) const VALUE: u64 = 2;
    pub(super) const STRING: u64 = 1;
    pub(super) const INTEGER: u64 = 3;
}

mod export {
    pub(super) const RESOURCE_SPANS: u64 = 1;
    pub(super) const RESOURCE: u64 = 1;
    pub(super) const RESOURCE_ATTRIBUTES: u64 = 1;
    pub(super) const SCOPE_SPANS: u64 = 2;
    pub(super) const SCOPE: u64 = 1;
    pub(super) const SCOPE_NAME: u64 = 1;
    pub(super) const SPANS: u64 = 2;
}

/// In bytes. It keeps a batch under the 4 MiB that a gRPC server takes.
const LONGEST_TEXT: usize = 1024;

pub(super) fn begin(
    trace: u128,
    id: u64,
    parent: Option<u64>,
    name: &str,
    kind: u64,
    start: Timestamp,
) -> Message {
    let message = Message::default()
        .bytes(span::TRACE_ID, trace.to_be_bytes())
        .bytes(span::ID, id.to_be_bytes())
        .bytes(span::NAME, shortened(name))
        .number(span::KIND, kind)
        .fixed(span::START, start.as_nanosecond() as u64);
    match parent {
        Some(parent) => message.bytes(span::PARENT_ID, parent.to_be_bytes()),
        None => message,
    }
}

pub(super) fn with_text(begun: Message, key: &str, value: &str) -> Message {
    begun.bytes(span::ATTRIBUTES, text_attribute(key, value))
}

pub(super) fn with_number(begun: Message, key: &str, value: u64) -> Message {
    let value = Message::default().number(attribute::INTEGER, value);
    begun.bytes(span::ATTRIBUTES, attribute(key, value))
}

pub(super) fn end(begun: Message, end: Timestamp, failure: Option<&str>) -> Message {
    let ended = begun.fixed(span::END, end.as_nanosecond() as u64);
    let Some(failure) = failure else {
        return ended;
    };
    let status = Message::default()
        .bytes(status::MESSAGE, shortened(failure))
        .number(status::CODE, status::CODE_ERROR);
    ended.bytes(span::STATUS, status)
}

/// An ExportTraceServiceRequest.
pub(super) fn request(resource: &[(&str, String)], spans: &[Message]) -> Message {
    let resource = (resource.iter()).fold(Message::default(), |message, (key, value)| {
        message.bytes(export::RESOURCE_ATTRIBUTES, text_attribute(key, value))
    });
    let scope = Message::default().bytes(export::SCOPE_NAME, "kwok-rs");
    let scoped = Message::default().bytes(export::SCOPE, scope);
    let scoped = (spans.iter()).fold(scoped, |message, span| message.bytes(export::SPANS, span));
    let all = Message::default()
        .bytes(export::RESOURCE, resource)
        .bytes(export::SCOPE_SPANS, scoped);
    Message::default().bytes(export::RESOURCE_SPANS, all)
}

fn text_attribute(key: &str, value: &str) -> Message {
    let value = Message::default().bytes(attribute::STRING, shortened(value));
    attribute(key, value)
}

fn attribute(key: &str, value: Message) -> Message {
    Message::default()
        .bytes(attribute::KEY, key)
        .bytes(attribute::VALUE, value)
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}
