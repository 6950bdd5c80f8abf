//! A loopback web server, to stand in for a release site, a proxy or a registry; and a client for one request.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const TLS_HANDSHAKE: u8 = 0x16;

pub struct Reply {
    pub status: u16,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..Self::status(200)
        }
    }

    pub fn header(mut self, header: &str) -> Self {
        self.headers.push(header.to_owned());
        self
    }
}

/// Serves until the test process ends.
pub struct WebServer {
    pub address: SocketAddr,
    targets: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    /// `answer` is given a request's target and all of its head.
    pub fn start(answer: impl Fn(&str, &str) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let server = Self {
            address: listener.local_addr().expect("its address"),
            targets: Arc::default(),
        };
        let targets = server.targets.clone();
        let answer = Arc::new(move |target: &str, head: &str| {
            targets
                .lock()
                .expect("no holder panics")
                .push(target.to_owned());
            answer(target, head)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                std::thread::spawn(move || exchange(&stream, &*answer));
            }
        });
        server
    }

    /// What has been asked for so far.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().expect("no holder panics").clone()
    }
}

fn exchange(mut stream: &TcpStream, answer: &dyn Fn(&str, &str) -> Reply) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    // Docker tries TLS first.
    if reader
        .fill_buf()?
        .first()
        .is_none_or(|&byte| byte == TLS_HANDSHAKE)
    {
        return Ok(());
    }
    let lines: Vec<String> = reader
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let head = lines.join("\n");
    let Reply {
        status,
        mut headers,
        body,
    } = answer(head.split(' ').nth(1).unwrap_or_default(), &head);
    headers.extend([
        format!("Content-Length: {}", body.len()),
        "Connection: close".to_owned(),
    ]);
    write!(
        stream,
        "HTTP/1.1 {status} -\r\n{}\r\n\r\n",
        headers.join("\r\n")
    )?;
    if head.starts_with("HEAD ") {
        Ok(())
    } else {
        stream.write_all(&body)
    }
}

/// The body of a successful plain-HTTP GET.
pub fn http_get(url: &str) -> Result<String, reqwest::Error> {
    kwok_client::install_crypto();
    crate::block_on(async {
        let client = reqwest::Client::builder()
            .no_proxy()
            .timeout(std::time::Duration::from_secs(30))
            .build()?;
        client
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await
    })
}
