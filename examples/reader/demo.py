"""Start a server, a crowd of simulated devices and the reader, in a folder that is then removed."""

import argparse
import signal
import subprocess
import sys
import tempfile
import webbrowser
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from app import ReaderApp
from fednews.client import Client
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.simulations.crowd import Crowd
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_split


def start_server(folder: Path, devices: int, flags: list[str], cleanup: ExitStack) -> str:
    """Run `fednews serve` on the log in `folder`, and return the address that it listens at."""
    print(f"Starting the server. Its state is in {folder / 'state'}", flush=True)
    command: list[str | Path] = [Path(sys.executable).with_name("fednews"), "serve"]
    command += ["--state", folder / "state"]
    command += ["--catalog", folder / "log/train/news.tsv", "--listen", "127.0.0.1:0"]
    command += ["--population", str(devices), "--horizon", "8m", *flags]
    server = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(server.terminate)
    first_line = server.stdout.readline() if server.stdout else ""
    if not first_line:  # it failed to start, and has said why
        sys.exit(server.wait())
    return first_line.split()[-1]


def run(args: argparse.Namespace, server_flags: list[str], cleanup: ExitStack) -> None:
    """Start everything, and serve the page until interrupted. `cleanup` stops it all again."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fednews-")))
    generate(folder / "log", args.crowd)
    address = start_server(folder, args.crowd + 1, server_flags, cleanup)

    print(f"Enrolling {args.crowd} simulated devices", flush=True)
    token, *others = issue_tokens(State.open(folder / "state"), args.crowd + 1)
    crowd = cleanup.enter_context(closing(Crowd(folder / "crowd", others, address)))
    crowd.read(read_split(folder / "log/train"), range(args.crowd))
    client = cleanup.enter_context(Client.open(folder / "reader.db", address, token))
    client.sync()
    app = cleanup.enter_context(ReaderApp(client, args.port, args.every))
    for device in crowd.clients:
        device.start(args.every)

    url = f"http://127.0.0.1:{app.server_port}"
    print(f"Open {url} (Ctrl-C stops everything)", flush=True)
    if not args.no_browser:
        webbrowser.open(url)
    app.serve_forever()


def main() -> None:
    """Run the demo until Ctrl-C or SIGTERM."""
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("--crowd", type=int, default=200, help="simulated devices")
    parser.add_argument("--every", type=float, default=15, help="seconds between a device's calls")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--no-browser", action="store_true")
    args, server_flags = parser.parse_known_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        run(args, server_flags, stack)


if __name__ == "__main__":
    main()
