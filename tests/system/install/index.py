"""A package index on loopback that has only other people's packages, and notes what it is asked for."""

import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import canonicalize_name


class Index(ThreadingHTTPServer):
    """The index's HTTP server. It serves the files in `folder`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.asked = folder, []
        self.url = f"http://127.0.0.1:{self.server_port}/simple/"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def asked_for_ours(self):
        """Return the names of hwlease's packages that were requested since the last call."""
        asked, self.asked = self.asked, []
        return {name for name in asked if name.startswith("hwlease")}


class _Handler(SimpleHTTPRequestHandler):
    """Answers requests for a package's page, and for its files."""

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def do_GET(self):
        if not self.path.startswith("/simple/"):
            return super().do_GET()
        name = canonicalize_name(self.path.split("/")[2])
        self.server.asked.append(name)
        files = [file.name for file in self.server.folder.iterdir()]
        links = [f'<a href="/{f}">{f}</a>' for f in files if canonicalize_name(f.split("-")[0]) == name]
        page = f"<!DOCTYPE html>{''.join(links)}".encode()
        self.send_response(200 if links else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        return self.wfile.write(page)

    def log_message(self, *_):
        pass
