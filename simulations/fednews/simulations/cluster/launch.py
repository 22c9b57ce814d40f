"""Running Flower's own programs with TLS and node authentication."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import tomli_w
import uvicorn

from fednews.client.policy import Policy
from fednews.shared.errors import InputError
from fednews.simulations.cluster.credentials import LOOPBACK, read_settings
from fednews.simulations.cluster.gate import gate
from fednews.simulations.cluster.node_config import NodeConfig
from fednews.simulations.data.dataset import Split

RETRY_SECONDS = 5


def run_link(folder: Path, listen: str) -> None:
    """Run the SuperLink behind its proxy, until interrupted.

    `flwr` reaches this SuperLink with FLWR_HOME at `folder`/flwr.
    """
    folder = folder.resolve()
    settings = read_settings(folder, "server")
    control = f"{LOOPBACK}:{settings['control_port']}"
    authority = folder / "authority.pem"
    certificate = folder / "server.pem"
    key = folder / "server.key"
    family = socket.AF_INET6 if ":" in listen else socket.AF_INET
    socket.create_server((LOOPBACK, settings["control_port"])).close()  # fail now if it is taken
    listener = socket.create_server((listen, settings["port"]), family=family)
    _write_flwr_config(folder, control, authority)
    command: list[object] = [
        *("flower-superlink", "--host", LOOPBACK, "--port", settings["control_port"]),
        *("--ssl-certfile", certificate, "--ssl-keyfile", key, "--ssl-ca-certfile", authority),
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        *("--database", folder / "flwr" / "superlink.db"),
    ]
    with listener, _running(command, folder) as link:
        trust = ssl.create_default_context(cafile=authority)
        _await_health(link, f"https://{control}/health", trust)
        _register_nodes(folder)
        print(f"Nodes may join on {listen}, port {settings['port']}.", flush=True)
        client = httpx.AsyncClient(
            base_url=f"https://{control}", verify=trust, timeout=300, trust_env=False
        )
        app = uvicorn.Config(
            gate(client), ssl_certfile=certificate, ssl_keyfile=key, log_level="warning"
        )
        uvicorn.Server(app).run([listener])


def run_node(folder: Path, data: Path, policy: Policy) -> None:
    """Run a SuperNode on `data` until interrupted, and start it again whenever it stops."""
    folder = folder.resolve()
    settings = read_settings(folder, "node")
    values = {
        "epsilon": policy.epsilon,
        "delta": policy.delta,
        "min-cohort": policy.min_cohort,
        "tolerated-colluders": policy.tolerated_colluders,
        "data": str(data.resolve()),
        "state": str(folder / "state"),
        "partition-id": settings["partition"],
        "num-partitions": settings["nodes"],
    }
    # Refuse here, where the owner is watching.
    NodeConfig.of(values).ledger(Split(data).labelled.reader_ids)
    (folder / "node-config.toml").write_text(tomli_w.dumps(values), "utf-8")
    while True:
        with socket.create_server((LOOPBACK, 0)) as probe:
            _, port = probe.getsockname()
        command: list[object] = [
            *("flower-supernode", "--superlink", settings["server"]),
            *("--root-certificates", folder / "authority.pem"),
            *("--auth-supernode-private-key", folder / "node.key"),
            *("--node-config", folder / "node-config.toml", "--host", LOOPBACK, "--port", port),
        ]
        with _running(command, folder) as node:
            node.wait()
        # After a crash, the SuperLink turns a node away until it has seen it go silent.
        print(f"The SuperNode stopped; starting it again in {RETRY_SECONDS} s.", flush=True)
        time.sleep(RETRY_SECONDS)


def _write_flwr_config(folder: Path, control: str, authority: Path) -> None:
    """Make this SuperLink the default of the `flwr` command."""
    connection = {"address": control, "root-certificates": str(authority)}
    config = {"superlink": {"default": "cluster", "cluster": connection}}
    (folder / "flwr").mkdir(exist_ok=True)
    (folder / "flwr" / "config.toml").write_text(tomli_w.dumps(config), "utf-8")


def _register_nodes(folder: Path) -> None:
    """Register each node's public key with the SuperLink, unless it is there already."""
    for public in sorted(folder.glob("*.pub")):
        command = ["flwr", "supernode", "register", str(public), "--format", "json"]
        result = subprocess.run(command, env=_environment(folder), capture_output=True, text=True)
        reply = json.loads(result.stdout or "{}")
        if not reply.get("success") and "already" not in result.stdout:
            raise InputError(f"cannot register {public}: {result.stdout or result.stderr}")


def _await_health(link: "subprocess.Popen[bytes]", url: str, trust: ssl.SSLContext) -> None:
    while link.poll() is None:
        try:
            httpx.get(url, verify=trust, trust_env=False)
        except httpx.TransportError as error:
            if "CERTIFICATE" in str(error):
                raise InputError(f"the server's certificate is not valid: {error}") from error
            time.sleep(0.2)
        else:
            return
    raise InputError("the SuperLink stopped; its output above has the cause")


@contextmanager
def _running(command: list[object], folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the child is stopped too
    with subprocess.Popen(list(map(str, command)), env=_environment(folder)) as process:
        try:
            yield process
        finally:
            process.terminate()


def _environment(folder: Path) -> dict[str, str]:
    # Flower starts its own programs by name, so they must be this environment's.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    return quiet | dict(os.environ) | {"PATH": path, "FLWR_HOME": str(folder / "flwr")}
