//! The WebSocket protocols, which kubectl does not speak to a kubelet before Kubernetes 1.36.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::Value;
use spdystream_rs::frame::{DataFrame, Frame, SynStreamFrame};
use spdystream_rs::framer::Framer;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};

use crate::Running;

type Socket = WebSocketStream<TcpStream>;

async fn server() -> Running {
    Running::open_to_all(&[
        (
            "ClusterExec",
            "spec: {execs: [{local: {workDir: /, envs: [{name: GREETING, value: hello}]}}]}",
        ),
        (
            "ClusterPortForward",
            "spec: {forwards: [{ports: [7], command: [head, -n1]}]}",
        ),
    ])
    .await
}

async fn connect(server: &Running, path: &str, protocol: &str) -> Socket {
    let request =
        ClientRequestBuilder::new(format!("ws://{}{path}", server.address).parse().unwrap());
    let socket = TcpStream::connect(server.address).await.unwrap();
    tokio_tungstenite::client_async(request.with_sub_protocol(protocol), socket)
        .await
        .unwrap()
        .0
}

async fn shell(server: &Running, script: &str, streams: &str, protocol: &str) -> Socket {
    let script: String = script.bytes().map(|byte| format!("%{byte:02X}")).collect();
    connect(
        server,
        &format!("/exec/default/pod/uid/app?command=sh&command=-c&command={script}&{streams}"),
        protocol,
    )
    .await
}

async fn send(socket: &mut Socket, channel: u8, data: &[u8]) {
    socket
        .send(Message::binary([&[channel], data].concat()))
        .await
        .unwrap();
}

/// What arrives on each channel until `is_enough` holds or the server closes.
async fn read(socket: &mut Socket, is_enough: impl Fn(&[String; 4]) -> bool) -> [String; 4] {
    let mut channels: [String; 4] = Default::default();
    while !is_enough(&channels)
        && let Some(message) = socket.next().await
    {
        if let Message::Binary(data) = message.unwrap() {
            channels[usize::from(data[0])] += &String::from_utf8_lossy(&data[1..]);
        }
    }
    channels
}

#[tokio::test]
async fn v5_carries_the_end_of_stdin_and_the_exit_code() {
    let server = server().await;
    let mut socket = shell(
        &server,
        "cat; echo $GREETING $PWD >&2; exit 3",
        "input=1&output=1&error=1",
        "v5.channel.k8s.io",
    )
    .await;
    send(&mut socket, 0, b"typed").await;
    send(&mut socket, 255, &[0]).await;
    let [_, stdout, stderr, status] = read(&mut socket, |_| false).await;
    assert_eq!((&*stdout, &*stderr), ("typed", "hello /\n"));
    assert_eq!(
        serde_json::from_str::<Value>(&status).unwrap()["details"]["causes"][0]["message"],
        "3"
    );
}

#[tokio::test]
async fn the_oldest_protocol_is_base64_with_a_plain_error() {
    let server = server().await;
    let socket = shell(
        &server,
        "printf hi; kill -9 $$",
        "output=1",
        "base64.channel.k8s.io",
    )
    .await;
    let texts: Vec<_> = socket
        .filter_map(async |message| message.ok().filter(Message::is_text))
        .map(|it| it.to_string())
        .collect()
        .await;
    // "command terminated with non-zero exit code: 137"
    assert_eq!(
        texts,
        [
            "1",
            "1aGk=",
            "3Y29tbWFuZCB0ZXJtaW5hdGVkIHdpdGggbm9uLXplcm8gZXhpdCBjb2RlOiAxMzc="
        ]
    );
}

#[tokio::test]
async fn a_terminal_follows_its_size() {
    let server = server().await;
    let script = "until [ \"$(stty size)\" = '24 80' ]; do sleep 0.1; done; echo small; \
        until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; echo large";
    let mut socket = shell(
        &server,
        script,
        "input=1&output=1&tty=1",
        "v4.channel.k8s.io",
    )
    .await;
    send(&mut socket, 4, br#"{"Width":80,"Height":24}"#).await;
    assert_eq!(
        read(&mut socket, |seen| seen[1].ends_with('\n')).await[1],
        "small\r\n"
    );
    send(&mut socket, 4, br#"{"Width":132,"Height":50}"#).await;
    assert_eq!(read(&mut socket, |_| false).await[1], "large\r\n");
}

#[tokio::test]
async fn a_command_dies_when_its_client_leaves() {
    let server = server().await;
    let mut socket = shell(
        &server,
        "echo $$; exec sleep 1000",
        "output=1",
        "v4.channel.k8s.io",
    )
    .await;
    let pid = read(&mut socket, |seen| seen[1].ends_with('\n')).await[1]
        .trim()
        .parse()
        .unwrap();
    drop(socket);
    let gone = async {
        while rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid).unwrap())
            .is_ok()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), gone)
        .await
        .unwrap();
}

#[tokio::test]
async fn each_forwarded_port_has_a_data_and_an_error_channel() {
    let server = server().await;
    let mut socket = connect(
        &server,
        "/portForward/default/pod?port=7,9",
        "v4.channel.k8s.io",
    )
    .await;
    send(&mut socket, 0, b"echo\n").await;
    let [data, error, other_data, other_error] = read(&mut socket, |_| false).await;
    assert_eq!(
        [data, error, other_data],
        ["\x07\0echo\n", "\x07\0", "\x09\0"]
    );
    assert!(
        other_error.starts_with("\x09\0no PortForward or ClusterPortForward rule covers port 9"),
        "{other_error}"
    );
}

#[tokio::test]
async fn spdy_can_be_tunnelled() {
    let server = server().await;
    let mut socket = connect(
        &server,
        "/portForward/default/pod",
        "SPDY/3.1+portforward.k8s.io",
    )
    .await;
    let mut request = Vec::new();
    let mut framer = Framer::new(&mut request, tokio::io::empty());
    for (stream_id, kind) in [(1, "error"), (3, "data")] {
        let headers = [("streamtype", kind), ("port", "7"), ("requestid", "0")];
        let headers = headers
            .into_iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let open = SynStreamFrame {
            stream_id,
            associated_stream_id: 0,
            priority: 0,
            headers,
            flags: 0,
        };
        framer.write_frame(&Frame::SynStream(open)).await.unwrap();
    }
    let line = Frame::Data(DataFrame {
        stream_id: 3,
        flags: 0,
        data: "echo\n".into(),
    });
    framer.write_frame(&line).await.unwrap();
    socket.send(Message::binary(request)).await.unwrap();

    let replies = socket.map(|message| {
        message
            .map(Message::into_data)
            .map_err(std::io::Error::other)
    });
    let mut framer = Framer::new(
        tokio::io::sink(),
        tokio_util::io::StreamReader::new(replies),
    );
    let first_data = loop {
        if let frame @ Frame::Data(_) = framer.read_frame().await.unwrap() {
            break frame;
        }
    };
    assert_eq!(first_data, line);
}
