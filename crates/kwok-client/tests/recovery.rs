//! The client against scripted replies, on a fake clock.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use kwok_client::{Client, Error, Followed, Mirror, Request, Resource, Transport, Update};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

struct Script<F> {
    answer: F,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

#[async_trait::async_trait]
impl<F: Fn(&Request) -> Result<String, Error> + Send + Sync> Transport for Script<F> {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        let now = self.in_flight.fetch_add(1, Ordering::Relaxed) + 1;
        self.most_in_flight.fetch_max(now, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
        (self.answer)(&request).map(Bytes::from)
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        Ok(futures::stream::iter([Ok(self.fetch(request).await?)]).boxed())
    }
}

fn script<F>(answer: F) -> Arc<Script<F>>
where
    F: Fn(&Request) -> Result<String, Error>,
{
    Arc::new(Script {
        answer,
        in_flight: AtomicUsize::new(0),
        most_in_flight: AtomicUsize::new(0),
    })
}

fn node(name: &str, version: u32, depth: usize) -> String {
    let deep = format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    format!(
        r#"{{"deep": {deep}, "metadata": {{"name": "{name}", "resourceVersion": "{version}"}}}}"#
    )
}

fn list(version: u32, items: &[String]) -> String {
    let items = items.join(",");
    format!(
        r#"{{"kind": "NodeList", "metadata": {{"resourceVersion": "{version}"}}, "items": [{items}]}}"#
    )
}

#[tokio::test(start_paused = true)]
async fn unreadable_objects_are_named_and_passed_and_a_new_list_tells_what_is_gone() {
    let lists = Mutex::new(vec![
        list(9, &[node("a", 1, 10_000)]),
        list(3, &[node("a", 1, 0), node("deep", 2, 200), node("b", 3, 0)]),
    ]);
    let event =
        |kind: &str, object: String| format!("{{\"type\": \"{kind}\", \"object\": {object}}}\n");
    let client = Client::new(script(move |request| {
        let from = request
            .query
            .iter()
            .find(|(key, _)| *key == "resourceVersion");
        Ok(match from.map(|(_, version)| version.as_str()) {
            None => lists.lock().unwrap().pop().unwrap(),
            Some("3") => event("ADDED", node("c", 4, 0)) + &event("MODIFIED", node("b", 5, 200)),
            Some("5") => event("DELETED", node("deep", 6, 200)),
            Some("6") => event("ERROR", json!({"code": 410}).to_string()),
            Some(other) => panic!("a watch from {other}"),
        })
    }));
    let mut updates = client.updates::<Value>(Request::list(&Resource::nodes(), ""));
    let (mut mirror, mut held, mut story) = (Mirror::default(), Vec::new(), Vec::new());
    while story.len() < 13 {
        for update in mirror.apply(updates.next().await.unwrap(), &held) {
            story.push(match update {
                Update::Applied(object) => {
                    held.push(object.key());
                    format!("applied {}", object.key())
                }
                Update::Unreadable(object) => format!("unreadable {}", object.key()),
                Update::Gone(key) => format!("gone {key}"),
                other => format!("{other:?}"),
            });
        }
    }
    assert_eq!(
        story.join(", "),
        "ListStarted, applied a, unreadable deep, applied b, ListEnded, applied c, unreadable b, gone deep, \
         ListStarted, unreadable a, gone b, gone c, ListEnded"
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_stays_away_as_long_as_it_is_told() {
    let client = Client::new(script(|_| {
        Err(Error::from_reply(
            429,
            br#"{"details": {"retryAfterSeconds": 8}}"#,
        ))
    }));
    let began = Instant::now();
    let updates = client.updates::<Value>(Request::list(&Resource::nodes(), ""));
    let failures = updates.filter(|update| std::future::ready(matches!(update, Update::Failed(_))));
    assert_eq!(failures.take(3).count().await, 3);
    assert_eq!(began.elapsed().as_secs(), 16);
}

#[tokio::test]
async fn retry_after_is_read_from_the_header() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let refuse = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
        let reply = b"HTTP/1.1 429 -\r\nRetry-After: 8\r\nContent-Length: 4\r\n\r\nbusy";
        stream.write_all(reply).await.unwrap();
    };
    let client = Client::connect(&[], Some(&server), "test").await.unwrap();
    let ((), reply) = tokio::join!(refuse, client.send(Request::list(&Resource::nodes(), "")));
    assert_eq!(
        reply.unwrap_err().retry_after(),
        Some(Duration::from_secs(8))
    );
}

#[tokio::test(start_paused = true)]
async fn discovery_uses_few_connections_and_names_the_apis_that_it_leaves_out() {
    let transport = script(|request| match request.path.as_str() {
        "/apis" => {
            let group = |index| json!({"versions": [{"groupVersion": format!("g{index}/v1")}]});
            Ok(json!({"groups": (0..300).map(group).collect::<Vec<_>>()}).to_string())
        }
        "/apis/g1/v1" => Err(Error::from_reply(403, b"")),
        "/apis/g2/v1" => Err(Error::from_reply(500, b"")),
        "/apis/g3/v1" => Ok("<html>".to_owned()),
        _ => Ok(json!({"resources": [{"name": "things", "kind": "Thing"}]}).to_string()),
    });
    let discovery = Client::new(transport.clone()).discover().await.unwrap();
    let left_out: Vec<_> = discovery
        .unavailable()
        .iter()
        .map(|(name, _)| name)
        .collect();
    assert_eq!(left_out, ["g1/v1", "g2/v1", "g3/v1"]);
    assert_eq!(discovery.preferred().count(), 298);
    assert_eq!(transport.most_in_flight.load(Ordering::Relaxed), 8);
}
