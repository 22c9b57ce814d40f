"""A small news reader on the SDK. This process is the device, and the browser is its screen."""

import argparse
import json
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fednews.client import Client, InputError, Outcome

PAGES = {"/": "index.html", "/reader.js": "reader.js", "/reader.css": "reader.css"}
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
MAX_BODY = 100_000


class ReaderApp(ThreadingHTTPServer):
    """A web server on loopback that shows one client, which trains in the background."""

    def __init__(self, client: Client, port: int, every: float) -> None:
        super().__init__(("127.0.0.1", port), PageHandler)
        self.client = client
        self.outcome = Outcome("idle", "waiting for the first round")
        client.start(every, report=self._keep_outcome)

    def act(self, action: str, body: Any) -> object:
        """Do what the page asks, and return the feed or else the device's state."""
        client = self.client
        match action:
            case "/feed":
                return [asdict(article) for article in client.recommend(8, diversity=0.6)]
            case "/click":
                client.record(body["shown"], [body["clicked"]])
            case "/forget":
                client.forget()
            case "/training":
                client.training = body["allowed"]
        return {
            "budget": asdict(client.budget),
            "clicks": len(client.clicks),
            "training": client.training,
            "version": client.model_version,
            "outcome": asdict(self.outcome),
            "traffic": [asdict(transfer) for transfer in client.traffic],
        }

    def _keep_outcome(self, outcome: Outcome) -> None:
        self.outcome = outcome


class PageHandler(BaseHTTPRequestHandler):
    """Answers one request from the browser."""

    server: ReaderApp

    def do_GET(self) -> None:
        """Send one of the page's three files."""
        if self.path not in PAGES:
            return self.send_error(404)
        file = Path(__file__).with_name(PAGES[self.path])
        self._send(file.read_bytes(), TYPES[file.suffix])

    def do_POST(self) -> None:
        """Run the action that the path names, with JSON in and out."""
        # Other sites that are open in the browser must not read the feed, or click in it.
        port = self.server.server_port
        if self.headers["Origin"] not in (f"http://127.0.0.1:{port}", f"http://localhost:{port}"):
            return self.send_error(403)
        try:
            size = int(self.headers["Content-Length"])
            content = self.rfile.read(size) if 0 < size <= MAX_BODY else b""
            body = json.loads(content)
            answer = self.server.act(self.path, body)
        except (InputError, ValueError, KeyError, TypeError) as error:
            return self.send_error(400, explain=str(error))
        self._send(json.dumps(answer, default=str).encode(), "application/json")

    def log_message(self, *_: object) -> None:
        """Log nothing, because a log of requests would be a log of clicks."""

    def _send(self, content: bytes, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
        self.end_headers()
        self.wfile.write(content)


def main() -> None:
    """Open the reader's store, and serve the page until interrupted."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", default="reader.db")
    parser.add_argument("--server", default="127.0.0.1:8470")
    parser.add_argument("--token")
    parser.add_argument("--port", type=int, default=8480)
    args = parser.parse_args()
    with Client.open(args.store, args.server, args.token) as client:
        app = ReaderApp(client, args.port, every=60)
        print(f"Open http://127.0.0.1:{app.server_port}", flush=True)
        app.serve_forever()


if __name__ == "__main__":
    main()
