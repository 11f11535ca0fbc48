#!/usr/bin/python3
"""A stand-in for the k3s binary. It is not k3s.

It reads k3s's config files and starts the real etcd, kube-apiserver, containerd and
kubelet as they say. It knows one server, and runs no controller, scheduler or pod.
"""

import base64
import hashlib
import ipaddress
import json
import os
import re
import secrets
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

LAB = Path("/opt/lab")
ETC = Path("/etc/rancher/k3s")
SERVER = Path("/var/lib/rancher/k3s/server")
AGENT = Path("/var/lib/rancher/k3s/agent")
TLS = SERVER / "tls"
LOCAL_API = "https://127.0.0.1:6443"
CONTAINERD_SOCKET = "/run/k3s/containerd/containerd.sock"
AGENT_GROUP = "k3s:agent"
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def fatal(message: str) -> NoReturn:
    sys.exit(f"level=fatal {message}")


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def output(*argv: str | Path, stdin: str = "") -> str:
    ran = subprocess.run(argv, input=stdin, text=True, capture_output=True, check=False)
    return fatal(f"{argv[0]}: {ran.stderr}") if ran.returncode else ran.stdout


def version() -> str:
    return output(LAB / "bin/kubelet", "--version").split()[1] + "+k3s1"


class Config:
    """config.yaml, then config.yaml.d. A later key replaces, and `key+` adds."""

    def __init__(self, role: str) -> None:
        known = json.loads((LAB / "k3s-config-keys.json").read_text())[role]
        self.values: dict[str, list[str]] = {}
        more = sorted(ETC.glob("config.yaml.d/*.y*ml"))
        for path in [ETC / "config.yaml", *more]:
            for written, value in yaml.safe_load(path.read_text()).items():
                key = written.removesuffix("+")
                items = value if isinstance(value, list) else [value]
                if key not in known and role == "agent":
                    fatal(f"flag provided but not defined: -{key}")
                if key not in known:
                    print(f"level=warning Unknown flag --{key}, skipping")
                    continue
                if any(isinstance(item, dict | list) for item in items):
                    fatal(f"{key} holds more than scalars")
                earlier = self.all(key) if written.endswith("+") else []
                self.values[key] = earlier + [str(item) for item in items]

    def all(self, key: str) -> list[str]:
        return self.values.get(key, [])

    def one(self, key: str) -> str:
        return (self.all(key) or fatal(f"the stand-in needs {key}"))[-1]

    def flags(self, key: str) -> list[str]:
        return [f"--{argument}" for argument in self.all(key)]


@dataclass
class Token:
    pin: str | None
    password: str

    @staticmethod
    def parse(text: str) -> "Token":
        secure = re.fullmatch(r"K10([0-9a-f]{64})::\w+:(.+)", text.strip())
        return Token(secure[1], secure[2]) if secure else Token(None, text)


def pin_of(authority: str) -> str:
    return hashlib.sha256(authority.encode()).hexdigest()


def make_key(name: str) -> Path:
    key = TLS / f"{name}.key"
    if not key.exists():
        write(
            key,
            output(*["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout"]),
        )
    return key


def certify(name: str, subject: str, issuer: str | None, *extensions: str) -> None:
    argv = ["openssl", "req", "-x509", "-new", "-days", "365", "-config", "/dev/null"]
    argv += ["-key", str(make_key(name)), "-subj", subject]
    if issuer:
        argv += ["-CA", f"{TLS}/{issuer}.crt", "-CAkey", f"{TLS}/{issuer}.key"]
    for extension in extensions:
        argv += ["-addext", extension]
    chain = (TLS / f"{issuer}.crt").read_text() if issuer else ""
    write(TLS / f"{name}.crt", output(*argv) + chain)


def alternative_name(name: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


def make_certificates(config: Config) -> None:
    for name in ["server-ca", "client-ca"]:
        if not (TLS / f"{name}.crt").exists():
            usage = "keyUsage=critical,keyCertSign"
            certify(
                name, f"/CN={name}", None, "basicConstraints=critical,CA:TRUE", usage
            )
    keys = ["node-name", "node-ip", "node-external-ip", "advertise-address", "tls-san"]
    names = {"127.0.0.1", *(name for key in keys for name in config.all(key))}
    listed = "subjectAltName=" + ",".join(map(alternative_name, sorted(names)))
    certify("serving", "/CN=k3s", "server-ca", "extendedKeyUsage=serverAuth", listed)
    admin = "/O=system:masters/CN=system:admin"
    certify("admin", admin, "client-ca", "extendedKeyUsage=clientAuth")


def encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def write_kubeconfig(path: Path, url: str, ca: Path, user: dict[str, str]) -> Path:
    cluster = {"server": url, "certificate-authority-data": encoded(ca)}
    context = {"cluster": "default", "user": "default"}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": context}],
        "current-context": "default",
    }
    return write(path, yaml.safe_dump(document))


def start(program: str | Path, *flags: str) -> None:
    """Its output goes to a file, which leaves the journal to the stand-in's own words."""
    environment = {"PATH": os.environ["PATH"]}
    with open(f"/var/log/{Path(program).name}.log", "a") as log:
        subprocess.Popen([program, *flags], stdout=log, stderr=log, env=environment)


def fail_if_a_part_ended(options: int) -> None:
    pid, status = os.waitpid(-1, options)
    if pid:
        fatal(f"process {pid} ended with {os.waitstatus_to_exitcode(status)}")


def call_api(method: str, path: str, body: Any = None) -> None:
    """As the administrator, again and again until it succeeds."""
    context = ssl.create_default_context(cafile=TLS / "server-ca.crt")
    context.load_cert_chain(TLS / "admin.crt", TLS / "admin.key")
    request = urllib.request.Request(
        f"{LOCAL_API}{path}" + ("?fieldManager=k3s" if body else ""),
        json.dumps(body).encode() if body else None,
        {"Content-Type": "application/strategic-merge-patch+json"},
        method=method,
    )
    while True:
        try:
            urllib.request.urlopen(request, context=context, timeout=30).close()
            return
        except OSError:
            fail_if_a_part_ended(os.WNOHANG)
            time.sleep(0.2)


def check_network(config: Config) -> None:
    interfaces = json.loads(output("ip", "-j", "address"))
    for name in config.all("flannel-iface"):
        if all(interface["ifname"] != name for interface in interfaces):
            fatal(f"unable to find interface {name}")
    addresses = [info["local"] for it in interfaces for info in it["addr_info"]]
    if config.one("node-ip") not in addresses:
        fatal(f"no interface has the node-ip {config.one('node-ip')}")


def write_tokens(config: Config) -> Path:
    """Gives the API server's own token file, by which agents log in."""
    password = Token.parse(config.one("token")).password
    stored = SERVER / "token"
    if stored.exists() and Token.parse(stored.read_text()).password != password:
        fatal("bootstrap data already found and encrypted with different token")
    agent = Token.parse(config.one("agent-token")).password
    pin = pin_of((TLS / "server-ca.crt").read_text())
    write(stored, f"K10{pin}::server:{password}\n")
    write(SERVER / "agent-token", f"K10{pin}::node:{agent}\n")
    return write(SERVER / "cred/passwd", f"{agent},node,node,{AGENT_GROUP}\n")


def start_control_plane(config: Config) -> Path:
    """Gives the administrator's kubeconfig."""
    founds = config.all("cluster-init") == ["True"] and not config.all("server")
    if not founds and not (SERVER / "db/etcd/member").exists():
        fatal("the stand-in can only found a cluster, with cluster-init")
    make_certificates(config)
    tokens, signing_key = write_tokens(config), make_key("service")
    start(LAB / "bin/etcd", f"--data-dir={SERVER}/db/etcd")
    start(
        LAB / "bin/kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={config.one('advertise-address')}",
        f"--service-cluster-ip-range={config.one('service-cidr')}",
        f"--tls-cert-file={TLS}/serving.crt",
        f"--tls-private-key-file={TLS}/serving.key",
        f"--client-ca-file={TLS}/client-ca.crt",
        f"--token-auth-file={tokens}",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={signing_key}",
        f"--service-account-signing-key-file={signing_key}",
        *config.flags("kube-apiserver-arg"),
    )
    admin = {
        "client-certificate-data": encoded(TLS / "admin.crt"),
        "client-key-data": encoded(TLS / "admin.key"),
    }
    path = write_kubeconfig(ETC / "k3s.yaml", LOCAL_API, TLS / "server-ca.crt", admin)
    call_api("GET", "/readyz")
    bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    agents = {"subjects": [{"kind": "Group", "name": AGENT_GROUP}]}
    call_api("PATCH", f"{bindings}/system:node", agents)
    return path


def describe_server(config: Config) -> None:
    node = f"/api/v1/nodes/{config.one('node-name')}"
    roles = ["control-plane", "etcd"]
    labels = {f"node-role.kubernetes.io/{role}": "true" for role in roles}
    call_api("PATCH", node, {"metadata": {"labels": labels}})
    voter = {"type": "EtcdIsVoter", "status": "True"}
    call_api("PATCH", f"{node}/status", {"status": {"conditions": [voter]}})


def join(config: Config) -> Path:
    """Gives a kubeconfig, once the server has shown the pinned CA and taken the token."""
    url, token = config.one("server"), Token.parse(config.one("token"))
    address = url.removeprefix("https://")
    shown = output("openssl", "s_client", "-showcerts", "-connect", address)
    authority = re.findall(r"-----BEGIN CERT[^-]+-----[^-]+-----END.+\n", shown)[-1]
    if token.pin not in [None, pin_of(authority)]:
        fatal("token CA hash does not match the Cluster CA certificate hash")
    ca = write(AGENT / "server-ca.crt", authority)
    headers = {"Authorization": f"Bearer {token.password}"}
    request = urllib.request.Request(f"{url}/version", headers=headers)
    try:
        urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ca))
    except urllib.error.HTTPError as error:
        fatal(f"{url} does not take the token: {error}")
    user = {"token": token.password}
    return write_kubeconfig(AGENT / "kubelet.kubeconfig", url, ca, user)


def pretend_to_own_the_kernel() -> None:
    """The kernel is shared and read-only, so plain files say what the kubelet wants."""
    if os.path.lexists("/dev/kmsg"):
        return
    for name, value in KUBELET_SYSCTLS.items():
        file = write(Path("/run/sysctls") / name, f"{value}\n")
        output("mount", "--bind", file, f"/proc/sys/{name}")
    os.symlink("/dev/null", "/dev/kmsg")


def start_kubelet(config: Config, kubeconfig: Path) -> None:
    password = Path("/etc/rancher/node/password")
    if not password.exists():
        write(password, secrets.token_hex(16) + "\n")
    network = {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "loopback"}]}
    write(Path("/etc/cni/net.d/lab.conflist"), json.dumps(network))
    Path(CONTAINERD_SOCKET).unlink(missing_ok=True)
    start("containerd", f"--address={CONTAINERD_SOCKET}", f"--root={AGENT}/containerd")
    while not os.path.exists(CONTAINERD_SOCKET):
        fail_if_a_part_ended(os.WNOHANG)
        time.sleep(0.1)
    pretend_to_own_the_kernel()
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
    }
    start(
        LAB / "bin/kubelet",
        f"--config={write(AGENT / 'kubelet.json', json.dumps(settings))}",
        f"--kubeconfig={kubeconfig}",
        f"--version={version()}",
        f"--hostname-override={config.one('node-name')}",
        f"--node-ip={config.one('node-ip')}",
        *(f"--node-labels={label}" for label in config.all("node-label")),
        *(f"--register-with-taints={taint}" for taint in config.all("node-taint")),
        *config.flags("kubelet-arg"),
    )


def serve(role: str) -> None:
    os.umask(0o077)
    config = Config(role)
    check_network(config)
    if role == "server":
        start_kubelet(config, start_control_plane(config))
        describe_server(config)
    else:
        start_kubelet(config, join(config))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
    fail_if_a_part_ended(0)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--version"]:
            print(f"k3s version {version()} (stand-in)")
        case ["server" | "agent" as command]:
            serve(command)
        case _:
            fatal("the stand-in knows `server`, `agent` and `--version`")
