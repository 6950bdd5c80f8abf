use futures::StreamExt;
use kwok_tests::{Cluster, block_on, eventually, free_port};
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};

use super::over;

pub(super) fn streams_and_exit_codes(cluster: &Cluster, websockets: &str) {
    let exec = |line: &str| over(websockets, cluster.kubectl("exec web").words(line));
    let output =
        exec("-c app -- sh -c 'echo $FROM \"$0\"; echo trouble >&2; exit 7' 'a b;$c'").run();
    assert_eq!(
        (output.code, &*output.stdout),
        (Some(7), "file a b;$c\n"),
        "{output}"
    );
    assert!(output.stderr.starts_with("trouble\n"), "{output}");

    // More than every buffer on the way holds, into a reader that is slow to begin.
    let bulk: String = (0..600_000).map(|number| format!("{number}\n")).collect();
    let echoed = exec("-c app -i -- sh -c 'sleep 1; cat'").stdin(&bulk).ok();
    assert!(
        echoed == bulk,
        "sent {} bytes and got {} back",
        bulk.len(),
        echoed.len()
    );

    for (line, words) in [
        (
            "-c app -- no-such-command",
            "\"no-such-command\" was not found on the simulator's host",
        ),
        (
            "-c plain -- true",
            "no Exec or ClusterExec rule covers container \"plain\"",
        ),
    ] {
        let error = exec(line).fails();
        assert!(error.contains(words), "{error}");
    }
}

pub(super) fn terminal(cluster: &Cluster, websockets: &str) {
    let script = "size() { until [ \"$(stty size)\" = \"$1\" ]; do sleep 0.1; done; echo \"is $1\"; }; \
        size '30 100'; size '40 120'; read -r line; echo \"read $line\"; exit 4";
    let kubectl = cluster.kubectl("exec -it web -c app -- sh -c").arg(script);
    let terminal = over(websockets, kubectl).on_terminal();
    terminal.read_until("is 30 100");
    terminal.resize(40, 120);
    terminal.read_until("is 40 120");
    terminal.press("keys\r");
    terminal.read_until("read keys");
    assert_eq!(terminal.exit_code(), Some(4));
}

/// The apiserver passes a v4 WebSocket, as Python's and JavaScript's clients open it, straight on.
pub(super) fn over_websocket_all_the_way(cluster: &Cluster) {
    let port = free_port();
    let mut proxy = cluster
        .kubectl(&format!("proxy --port {port} --reject-paths ^$"))
        .spawn();
    proxy.wait_for_output("Starting to serve");
    let url = format!(
        "ws://127.0.0.1:{port}/api/v1/namespaces/default/pods/web/exec?container=app&stdout=true&command=echo&command=hi"
    );
    let request =
        ClientRequestBuilder::new(url.parse().unwrap()).with_sub_protocol("v4.channel.k8s.io");
    let messages: Vec<_> = block_on(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", port))
            .await
            .unwrap();
        let (socket, _) = tokio_tungstenite::client_async(request, socket)
            .await
            .unwrap();
        socket
            .filter_map(async |message| message.ok().filter(Message::is_binary))
            .map(Message::into_data)
            .collect()
            .await
    });
    assert_eq!(messages[..2], [&b"\x01"[..], b"\x01hi\n"]);
    assert!(
        String::from_utf8_lossy(&messages[2]).contains("Success"),
        "{messages:?}"
    );
}

pub(super) fn live_rules(cluster: &Cluster) {
    let comes_from = |source: &str| {
        eventually(&format!("the rule from {source}"), || {
            cluster
                .kubectl("exec web -c app -- sh -c 'echo $FROM'")
                .ok()
                .trim()
                == source
        })
    };
    for source in ["created", "edited"] {
        cluster.apply(format!(
            "---\n{{apiVersion: kwok.x-k8s.io/v1alpha1, kind: Exec, metadata: {{name: web}}, spec: {{execs: [{{local: {{envs: [{{name: FROM, value: {source}}}]}}}}]}}}}"
        ));
        comes_from(source);
    }
    cluster.kubectl("delete execs web").ok();
    comes_from("file");
}
