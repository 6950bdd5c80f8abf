//! Says so when the apiserver stops answering, since requests are then retried for a long time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use kwok_api::progress::Reporter;
use kwok_client::{Client, Error, Request, Transport};
use tokio::time::Instant;

const AFTER_A_FAILURE: Duration = Duration::from_secs(2);
const AFTER_SILENCE: Duration = Duration::from_secs(10);
const REPEAT: Duration = Duration::from_secs(30);
/// Without etcd, each attempt takes the apiserver a minute to fail.
const GIVE_UP: Duration = Duration::from_secs(50);

/// Passes requests on to a client, and notes how they go.
#[derive(Clone)]
pub(super) struct Stalls {
    client: Client,
    state: Arc<Mutex<State>>,
    give_up: Duration,
}

struct State {
    in_flight: usize,
    /// The last answer, or the first request after a rest.
    since: Instant,
    /// The last failure worth retrying, if no answer has come since.
    failure: Option<Error>,
}

/// Also counts a request off when it is cancelled.
struct InFlight<'a>(&'a Stalls);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state().in_flight -= 1;
    }
}

impl Stalls {
    pub(super) fn of(client: &Client) -> Self {
        let state = State {
            in_flight: 0,
            since: Instant::now(),
            failure: None,
        };
        Self {
            client: client.clone(),
            state: Arc::new(Mutex::new(state)),
            give_up: GIVE_UP,
        }
    }

    /// A client whose requests are noted. After a long stall its failures are final.
    pub(super) fn client(&self) -> Client {
        Client::new(Arc::new(self.clone()))
    }

    /// One that never gives up, for a wait that has a limit of its own.
    pub(super) fn patient_client(&self) -> Client {
        let give_up = Duration::MAX;
        Self {
            give_up,
            ..self.clone()
        }
        .client()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn report(&self, reporter: &Reporter) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let warning = self.state().warning();
            if let Some(warning) = warning {
                reporter.warn(warning);
                tokio::time::sleep(REPEAT).await;
            }
        }
    }

    async fn note<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _in_flight = {
            let mut state = self.state();
            if state.in_flight == 0 && state.failure.is_none() {
                state.since = Instant::now();
            }
            state.in_flight += 1;
            InFlight(self)
        };
        let reply = request.await;
        let failure = reply.as_ref().err().filter(|error| error.is_transient());
        let mut state = self.state();
        state.failure = failure.cloned();
        match (failure, state.since.elapsed()) {
            (None, _) => state.since = Instant::now(),
            (Some(error), stalled) if stalled >= self.give_up => {
                let seconds = stalled.as_secs();
                return Err(Error::Unusable(format!(
                    "no request has succeeded for {seconds}s: {error}"
                )));
            }
            (Some(_), _) => {}
        }
        reply
    }
}

impl State {
    fn warning(&self) -> Option<String> {
        let stalled = self.since.elapsed();
        let seconds = stalled.as_secs();
        match &self.failure {
            Some(error) => (stalled >= AFTER_A_FAILURE)
                .then(|| format!("no request has succeeded for {seconds}s; trying again: {error}")),
            None => (self.in_flight > 0 && stalled >= AFTER_SILENCE)
                .then(|| format!("the apiserver has not answered for {seconds}s; still waiting")),
        }
    }
}

#[async_trait::async_trait]
impl Transport for Stalls {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        self.note(self.client.send_raw(request)).await
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.note(self.client.open(request)).await
    }
}

#[cfg(test)]
mod tests {
    use kwok_api::progress::Event;
    use kwok_client::Method;

    use super::*;

    /// Answers by the request's path.
    struct Server;

    #[async_trait::async_trait]
    impl Transport for Server {
        async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
            match request.path.as_str() {
                "/fails" => Err(Error::from_reply(500, b"etcd is gone")),
                "/fails-slowly" => {
                    tokio::time::sleep(Duration::from_secs(60)).await;
                    Err(Error::from_reply(504, b"timeout"))
                }
                "/hangs" => std::future::pending().await,
                _ => Ok(Bytes::new()),
            }
        }

        async fn open(
            &self,
            _: Request,
        ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
            std::future::pending().await
        }
    }

    async fn warnings_about(path: &str) -> Vec<Event> {
        let (sender, events) = std::sync::mpsc::channel();
        let reporter = Reporter::new(move |event| sender.send(event).unwrap());
        let stalls = Stalls::of(&Client::new(Arc::new(Server)));
        let client = stalls.client();
        let request = client.send_retrying(Request::raw(Method::GET, path));
        let both = futures::future::join(request, stalls.report(&reporter));
        let _ = tokio::time::timeout(Duration::from_secs(20), both).await;
        events.try_iter().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_stall_ends_the_retries_but_not_a_wait() {
        let stalls = Stalls::of(&Client::new(Arc::new(Server)));
        let request = Request::raw(Method::GET, "/fails-slowly");
        let error = stalls
            .client()
            .send_retrying(request.clone())
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "no request has succeeded for 60s: HTTP 504: timeout"
        );
        let error = stalls.patient_client().send_raw(request).await.unwrap_err();
        assert!(error.is_transient());
    }

    #[tokio::test(start_paused = true)]
    async fn failures_and_silence_are_reported_once_and_rest_is_not() {
        let failed = "no request has succeeded for 2s; trying again: HTTP 500: etcd is gone";
        assert_eq!(
            warnings_about("/fails").await,
            [Event::Warning(failed.into())]
        );
        let silent = "the apiserver has not answered for 10s; still waiting";
        assert_eq!(
            warnings_about("/hangs").await,
            [Event::Warning(silent.into())]
        );
        assert_eq!(warnings_about("/works").await, []);
    }
}
