"""A stand-in for the part of the Hugging Face hub that `datasets` and a model's download read."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40
ROUTE = re.compile(r"(/api)?(?:/datasets|/models)?/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?")


def entries_of(files):
    folders = {name.rpartition("/")[0] for name in files} - {""}
    return [
        {
            "type": "file" if name in files else "directory",
            "path": name,
            "size": len(files.get(name, "")),
            "oid": COMMIT,
        }
        for name in sorted({*files, *folders})
    ]


@contextlib.contextmanager
def serve_repositories(repositories):
    """Gives its address, and a list of the files whose contents were asked for."""
    fetched = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def reply(self, body, status=200, **headers):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content_Length": len(body)}).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_GET(self):
            route = ROUTE.fullmatch(unquote(urlsplit(self.path).path))
            if not route or route[2] not in repositories:
                return self.reply({}, 404, X_Error_Code="RepoNotFound")
            name, action, path = route.groups()[1:]
            files = repositories[name]
            if action == "resolve" and path in files:
                return self.send_file(path, files[path])
            if action == "paths-info":
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())[
                    "paths"
                ]
                return self.reply([entry for entry in entries_of(files) if entry["path"] in asked])
            deep = "recursive=true" in self.path.lower()
            listed = [
                e
                for e in entries_of(files)
                if e["path"].rpartition("/")[0] == path
                or (deep and e["path"].startswith(path or ""))
            ]
            if action == "tree" and listed:
                return self.reply(listed)
            if action in (None, "revision"):
                return self.reply(
                    {"id": name, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
                )
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)

        def send_file(self, path, contents):
            if self.command == "GET":
                fetched.append(path)
            headers = {"ETag": f'"{hashlib.sha256(contents).hexdigest()}"', "X_Repo_Commit": COMMIT}
            if bounds := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self.reply(contents[int(bounds[1]) : int(bounds[2]) + 1], 206, **headers)
            return self.reply(contents, **headers)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", fetched
        server.shutdown()
