"""A host for the reader's files. It runs no code for the page, so any static host would do."""

import json
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = Path(__file__).with_name("page")
# The model runs as WebAssembly, which is all that 'wasm-unsafe-eval' allows.
POLICY = (
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; "
    "connect-src 'self' {leader}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class StaticHost(ThreadingHTTPServer):
    """Serves one folder on loopback. It has its address at once, so the leader can be told it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), partial(_FileHandler, directory=str(folder)))
        self.folder = folder
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.policy = ""

    @contextmanager
    def serving(self, sdk: Path, settings: Mapping[str, object]) -> Iterator[None]:
        """Serve the page, with the SDK's build and the page's settings beside it."""
        shutil.copytree(PAGE, self.folder)
        shutil.copytree(sdk, self.folder / "fednews-web")
        (self.folder / "settings.js").write_text(f"export default {json.dumps(settings)};\n")
        self.policy = POLICY.format(leader=settings["server"])
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()


class _FileHandler(SimpleHTTPRequestHandler):
    server: StaticHost
    # A browser refuses a module of another type, and the system's own table may have none or worse.
    extensions_map = {
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }

    def end_headers(self) -> None:
        # As a header, the policy binds the SDK's worker too, which a <meta> tag would not.
        self.send_header("Content-Security-Policy", self.server.policy)
        self.send_header("X-Content-Type-Options", "nosniff")
        super().end_headers()

    def log_message(self, *_: object) -> None:
        """Keep the terminal for the leader's log."""
