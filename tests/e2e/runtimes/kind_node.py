"""Plays `docker` and one kind node for kind and kwokctl, with no container.

The node's files are a directory, and a static pod is a process with the pod's arguments, in which paths and
ports are replaced by this machine's. There is no kubelet: a pod is started when crictl is asked about it.
"""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
NODE = HERE / "node"
ADDRESS = "198.51.100.2"  # Only ever written into files.
KUBERNETES = "/etc/kubernetes"
# A process must not outlast a test that was killed.
GUARD = '"$@" & p=$!; while [ -d "$0" ] && kill -0 $p; do sleep 0.2; done; kill -9 0'


def node() -> dict[str, Any]:
    return json.loads((NODE / "node.json").read_text())


def mapped(path: str, mounts: dict[str, str]) -> str | None:
    inside = [mount for mount in mounts if path == mount or path.startswith(mount + "/")]
    longest = max(inside, key=len, default=None)
    return longest and mounts[longest] + path[len(longest) :]


def on_host(path: str) -> str:
    return mapped(path, node()["mounts"]) or f"{NODE}{path}"


def create(args: list[str]) -> None:
    volumes = [arg.split("=", 1)[1].split(":") for arg in args if arg.startswith("--volume=")]
    ports = [arg.split("/")[0].split(":") for arg in args if arg.startswith("--publish=")]
    for directory in ["pods", "var/lib/etcd", "etc/kubernetes"]:
        (NODE / directory).mkdir(parents=True)
    description = {
        "name": args[args.index("--name") + 1],
        "mounts": {volume[1]: volume[0] for volume in volumes},
        "ports": {port[2]: port[1] for port in ports},
    }
    (NODE / "node.json").write_text(json.dumps(description))
    (NODE / "running").touch()


def kubeadm() -> None:
    """Runs the phases that need no kubelet, confined to the node's directory and without a network."""
    shared = ["/etc/kwok", f"{KUBERNETES}/pki", f"{KUBERNETES}/manifests"]
    for path in shared:
        shutil.copytree(on_host(path), f"{NODE}{path}", symlinks=True)
    with open(NODE / "kubeadm.log", "w") as log:
        for phase in ["certs all", "kubeconfig all", "etcd local", "control-plane all"]:
            command = ["unshare", "--map-root-user", "--net", os.environ["KUBEADM"], f"--rootfs={NODE}"]
            command += ["init", "phase", *phase.split(), "--config=/kubeadm.conf"]
            if subprocess.run(command, stdout=log, stderr=log).returncode:
                sys.exit((NODE / "kubeadm.log").read_text())
    for path in shared[1:]:
        shutil.copytree(f"{NODE}{path}", on_host(path), dirs_exist_ok=True)


def with_host_ports(text: str) -> str:
    # etcd has no second address here, and its metrics' port is not published.
    text = re.sub(rf",https://{ADDRESS}:\d+", "", text).replace(f"//{ADDRESS}", "//127.0.0.1")
    text = re.sub(r"//kwok-[\w-]+:", "//127.0.0.1:", text).replace("0.0.0.0", "127.0.0.1")
    for inside, published in node()["ports"].items():
        text = re.sub(rf"(?<=[:=]){inside}\b", published, text)
    return text


def start(manifest: Path) -> None:
    as_json = ["kubectl", "label", "--local", "--output=json", "--filename", str(manifest), "a=b"]
    spec = json.loads(subprocess.check_output(as_json))["spec"]
    container, name = spec["containers"][0], manifest.stem
    volumes = {volume["name"]: on_host(volume["hostPath"]["path"]) for volume in spec["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}

    def local(path: str) -> str:
        """The pod sees only what it mounts. Files that name paths or servers are rewritten too."""
        file = mapped(path, mounts)
        if not file or not file.endswith((".conf", "kubeconfig", "scheduler.yaml")):
            return file or path
        copy = NODE / "pods" / f"{name}-{Path(file).name}"
        text = re.sub(r"(?<=kubeconfig: )/\S+", lambda found: local(found[0]), Path(file).read_text())
        copy.write_text(with_host_ports(text))
        return str(copy)

    program, *args = container["command"] + container.get("args", [])
    if name == "etcd":
        # The tests' etcd may be older than kubeadm's.
        args = [arg for arg in args if not re.match("--(listen-metrics|feature-gates|watch-progress|experimental)", arg)]
    if name in ("kube-controller-manager", "kube-scheduler"):
        args.append("--secure-port=" + ("10259" if name == "kube-scheduler" else "10257"))
    args = [re.sub(r"(?<==)/.*", lambda found: local(found[0]), with_host_ports(arg)) for arg in args]
    with open(NODE / "pods" / f"{name}.log", "w") as log:
        command = ["sh", "-c", GUARD, str(NODE), Path(program).name, *args]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    (NODE / "pods" / f"{name}.pid").write_text(str(process.pid))


def is_alive(pid_file: Path) -> bool:
    states = subprocess.run(["ps", "-o", "stat=", "-g", pid_file.read_text()], capture_output=True, text=True)
    return any(not state.startswith("Z") for state in states.stdout.split())


def stop_all_but(names: list[str]) -> None:
    for pid_file in (NODE / "pods").glob("*.pid"):
        if pid_file.stem not in names:
            if is_alive(pid_file):
                os.killpg(int(pid_file.read_text()), signal.SIGKILL)
            while is_alive(pid_file):
                time.sleep(0.05)
            pid_file.unlink()


def kubectl(args: list[str], given: str = "") -> bool:
    kubeconfig = NODE / "own.conf"
    kubeconfig.write_text(with_host_ports((NODE / "etc/kubernetes/super-admin.conf").read_text()))
    command = ["kubectl", f"--kubeconfig={kubeconfig}", *args]
    return subprocess.run(command, input=given.encode(), capture_output=True).returncode == 0


def register() -> None:
    real = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node()["name"]}})
    if kubectl(["create", "--validate=false", "--filename=-"], real):
        (NODE / "registered").touch()


def list_containers(args: list[str]) -> None:
    with open(NODE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        manifests = list(Path(on_host(f"{KUBERNETES}/manifests")).glob("[!.]*.yaml"))
        stop_all_but([manifest.stem for manifest in manifests])
        name = args[-1].split("=")[-1].removesuffix("-" + node()["name"])
        manifest = next((it for it in manifests if it.stem == name), None)
        if not manifest or "--state=exited" in args:
            return
        pid_file = NODE / "pods" / f"{name}.pid"
        if not (pid_file.exists() and is_alive(pid_file)):
            # On a busy machine the others would give up on an apiserver that is still starting.
            if name not in ("etcd", "kube-apiserver") and not kubectl(["get", "--raw=/readyz"]):
                return
            start(manifest)
        if name == "kwok-controller" and not (NODE / "registered").exists():
            register()
        print(name)


def execute(args: list[str]) -> None:
    line = " ".join(args)
    if not (NODE / "running").exists():
        sys.exit("the container is not running")
    elif "crictl logs" in line:
        print((NODE / "pods" / f"{args[-1]}.log").read_text())
    elif line.startswith("crictl ps"):
        list_containers(args)
    elif line.startswith("sh -ec"):
        script = "systemctl() { :; }; " + args[2].replace("cd /var/lib", f"cd '{NODE}/var/lib'")
        words = [on_host(word) if word.startswith("/") else word for word in args[3:]]
        os.execvp("sh", ["sh", "-ec", script, *words])
    elif line.startswith("kubeadm init"):
        kubeadm()
    elif line == "cp /dev/stdin /kind/kubeadm.conf":
        (NODE / "kubeadm.conf").write_text(sys.stdin.read())
    elif line == "cat /kind/version":
        print(os.environ["KUBE_VERSION"])
    elif line == f"cat {KUBERNETES}/admin.conf":
        print(Path(on_host(args[1])).read_text())
    elif line == "containerd config dump":
        print('version = 2\n[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "overlayfs"')
    elif "get nodes" in line:
        print("'True'")
    elif args[-1] == "-":
        sys.stdin.buffer.read()


def main(verb: str, args: list[str]) -> None:
    line = " ".join(args)
    if verb == "exec":
        execute(args[args.index(node()["name"]) + 1 :])
    elif verb == "run":
        create(args)
    elif verb == "start":
        (NODE / "running").touch()
    elif verb in ("stop", "rm"):
        (NODE / "running").unlink(missing_ok=True)
        stop_all_but([])
        if verb == "rm":
            shutil.rmtree(NODE)
    elif verb == "ps" and (NODE / ("node.json" if {"-a", "--all"} & set(args) else "running")).exists():
        print(node()["name"])
    elif verb == "logs":
        print("Reached target Multi-User System.")
    elif verb in ("info", "image"):
        print("{}")
    elif verb == "network":
        print("kind")
    elif "io.x-k8s.kind.role" in line:
        print("control-plane")
    elif "IPAddress" in line:
        print(f"{ADDRESS},")
    elif "HostPort" in line:
        print(f"127.0.0.1\t{node()['ports']['6443']}")


main(sys.argv[1], sys.argv[2:])
