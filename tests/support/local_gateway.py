"""A server on loopback, and ways to watch or disturb its devices, for tests and benchmarks."""

import socket
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from fednews.server.service.endpoint import Endpoint
from fednews.server.service.launch import serve
from fednews.shared.errors import NetworkError

FEDNEWS = Path(sys.executable).with_name("fednews")


@contextmanager
def serving(folder, catalogue=(), endpoint=None, **options):
    """Run a server in a thread, and yield its address."""
    stop, address = threading.Event(), Future()
    endpoint = endpoint or Endpoint("127.0.0.1:0")
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(
            serve, folder, catalogue, endpoint, ready=address.set_result, stop=stop, **options
        )
        try:
            wait([server, address], return_when=FIRST_COMPLETED)
            if not server.done():
                yield address.result()
        finally:
            stop.set()
            server.result()


def start_server(folder, *flags, listen="127.0.0.1:0", stderr=None):
    """Run `fednews serve`. The first line of its output ends with its address."""
    command = [FEDNEWS, "serve", "--state", folder, "--listen", listen, *flags]
    return subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=stderr, text=True)


def before_sending(client, action):
    """Call `action` with the name of each message of a round, just before it would leave."""
    connection = client._connection
    converse = type(connection).conversation

    @contextmanager
    def conversation(seconds):
        with converse(connection, seconds) as server:
            send = server.send
            server.send = lambda what, frame: (action(what, frame), send(what, frame))
            yield server

    connection.conversation = conversation


def drop_out(client, message):
    """Have the device lose its connection in place of sending this message."""

    def action(what, _):
        if message and message in what:
            raise NetworkError("the connection was cut")

    before_sending(client, action)


@contextmanager
def metered(address):
    """Yield a TCP relay to `address`. Its `sizes` has all that passed, either way."""
    host, port = address.split(":")

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                relay.sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, int(port))) as server:
                back = threading.Thread(target=pump, args=(server, self.request))
                back.start()
                pump(self.request, server)
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.sizes, relay.address = [], f"127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield relay
        finally:
            relay.shutdown()
