"""A throwaway Flower that stays on this machine, for benchmarks and tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from huggingface_hub.constants import HF_HOME

from fednews.shared.storage.cache import cache_folder

PROJECT = Path(__file__).resolve().parents[2]


def isolated_environment(home):
    home.mkdir(parents=True, exist_ok=True)
    # Without this file, Ray asks a cloud metadata address where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "HF_HOME": HF_HOME,
        "FEDNEWS_CACHE": str(cache_folder()),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
    }


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(command, environment, log):
    """Start a process group of its own, so that `kill` ends all that it starts."""
    with log.open("ab") as output:
        return subprocess.Popen(
            list(map(str, command)),
            env=environment,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_command(connection, app=PROJECT, **options):
    values = {name: str(v) if isinstance(v, Path) else v for name, v in options.items()}
    config = [f"--run-config={line}" for line in tomli_w.dumps(values).splitlines()]
    return [
        "flwr",
        "run",
        str(app),
        *connection,
        "--stream",
        *(c.replace(" = ", "=") for c in config),
    ]


@dataclass
class Simulator:
    environment: dict

    def run(self, nodes=2, **options):
        """Return the output of `flwr run`."""
        command = [*run_command([], **options), f"--federation-config=num-supernodes={nodes}"]
        result = subprocess.run(command, env=self.environment, capture_output=True, timeout=900)
        return (result.stdout + result.stderr).decode()


@contextmanager
def simulator(home):
    """Start the SuperLink that `flwr run` would, but on free ports and as our own child."""
    port, control = free_port(), free_port()
    environment = isolated_environment(home) | {
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "FLWR_LOCAL_CONTROL_API_PORT": str(control),
    }
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    command += ["--port", port, "--control-api-address", f"127.0.0.1:{control}"]
    link = start(command, environment, home / "superlink.log")
    try:
        wait_until(lambda: is_listening(port), 60, "the SuperLink")
        yield Simulator(environment)
    finally:
        kill(link)
