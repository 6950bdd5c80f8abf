use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use kwok_tests::{Background, Cluster, DEADLINE, free_port};

use super::{TRANSPORTS, over};

struct Forward {
    kubectl: Background,
    local: u16,
}

impl Forward {
    fn start(cluster: &Cluster, websockets: &str, remote: u16) -> Self {
        let local = free_port();
        let line = format!("port-forward --address 127.0.0.1 web {local}:{remote}");
        let mut kubectl = over(websockets, cluster.kubectl(&line)).spawn();
        kubectl.wait_for_output("Forwarding from");
        Forward { kubectl, local }
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(("127.0.0.1", self.local)).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket
    }

    /// Sends all of `request`, ends that direction, and returns all of the answer.
    fn exchange(&self, request: &str) -> String {
        let socket = self.connect();
        thread::scope(|scope| {
            scope.spawn(|| {
                (&socket).write_all(request.as_bytes()).unwrap();
                socket.shutdown(Shutdown::Write).unwrap();
            });
            std::io::read_to_string(&socket).unwrap()
        })
    }

    /// Connects, and waits to be hung up on.
    fn is_turned_away(&self) -> bool {
        self.connect().read(&mut [0]).unwrap_or(0) == 0
    }
}

pub(super) fn to_a_command(cluster: &Cluster, websockets: &str) {
    let forward = Forward::start(cluster, websockets, 7);
    let _idle = forward.connect();
    thread::scope(|scope| {
        for size in [1, 1000, 300_000] {
            let (forward, text) = (&forward, "0123456789".repeat(size));
            scope.spawn(move || {
                assert!(
                    forward.exchange(&text) == text,
                    "the echo of {size} tens differs"
                )
            });
        }
    });

    let mut unruled = Forward::start(cluster, websockets, 9);
    assert!(unruled.is_turned_away());
    unruled
        .kubectl
        .wait_for_output("no PortForward or ClusterPortForward rule covers port 9");
}

pub(super) fn past_a_failed_connection(cluster: &Cluster, target: u16) {
    for websockets in TRANSPORTS {
        let forward = Forward::start(cluster, websockets, 80);
        assert!(forward.is_turned_away());
        let listener = TcpListener::bind(("127.0.0.1", target)).unwrap();
        let server = thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            let request = std::io::read_to_string(&socket).unwrap();
            socket.write_all(request.to_uppercase().as_bytes()).unwrap();
        });
        assert_eq!(forward.exchange("still here"), "STILL HERE");
        server.join().unwrap();
    }
}

pub(super) fn to_the_simulators_health_check(cluster: &Cluster) {
    let forward = Forward::start(cluster, "true", 80);
    let mut socket = forward.connect();
    socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    let reply = std::io::read_to_string(socket).unwrap();
    assert!(reply.ends_with("\r\n\r\nok"), "{reply}");
}
