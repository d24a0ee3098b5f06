"""As much of the Hub and of Jobs as the real clients use, on 127.0.0.1. A job's command is really run."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import kiln

# In the job, installing is only recorded, and the Kiln under test takes the installed one's place.
PYTHON = """#!/bin/sh
case "$2" in pip | uv) printf '%s\\n' "$@" >> installed; exit ;; esac
exec "{}" "$@"
"""

GPU = {"type": "gpu", "model": "H200", "quantity": "1", "vram": "141 GB", "manufacturer": "Nvidia"}
HARDWARE = [
    {"name": name, "prettyName": name, "cpu": "2 vCPU", "ram": "16 GB", "accelerator": accelerator}
    | {"unitCostMicroUSD": 83333, "unitCostUSD": 0.083333, "unitLabel": "minute"}
    for name, accelerator in [("cpu-basic", None), ("h200", GPU)]
]


def kernel_files(name, source, variants=("torch-cpu", "torch-cuda")):
    files = {}
    for variant in variants:
        metadata = {"name": name, "id": f"_{name}_{digest(source + variant)[:8]}", "version": 1, "license": "MIT"}
        metadata |= {"python-depends": [], "backend": {"type": "cpu" if "cpu" in variant else "cuda"}}
        files |= {f"build/{variant}/__init__.py": source, f"build/{variant}/metadata.json": json.dumps(metadata)}
    return files


def digest(text):
    return hashlib.sha1(text.encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.repositories = {}  # by id, then branch, then path
        self.job = self.namespace = self.process = None
        self.stages = {}  # by namespace; a job that has one here is not run
        self.on_reading_log = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        if self.process:
            self.process.kill(), self.process.wait()
        self.shutdown(), self.server_close()

    def start(self, namespace, job):
        self.namespace, self.job = namespace, job
        if namespace in self.stages:
            return
        shim = self.folder / "python"
        shim.write_text(PYTHON.format(sys.executable)), shim.chmod(0o755)
        environment = {"PATH": f"{self.folder}{os.pathsep}{os.defpath}", "HOME": str(self.folder)}
        environment |= {"PYTHONPATH": str(Path(kiln.__file__).parents[1]), "HF_ENDPOINT": self.url}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", **job["environment"], **job["secrets"]}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(job["command"], cwd=self.folder, env=environment, stdout=log, stderr=log)

    def describe(self):
        stage = self.stages.get(self.namespace) or {None: "RUNNING", 0: "COMPLETED"}.get(self.process.poll(), "ERROR")
        return {"id": "j1", "owner": {"id": "u", "name": self.namespace, "type": "user"}, "status": {"stage": stage}}

    def log(self):
        log = self.folder / "log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return "".join(f"data: {json.dumps({'data': line})}\n\n" for line in ["===== Job started", *lines])

    def revision(self, repository, name):
        """Its commit, and its files."""
        for branch, files in self.repositories[repository].items():
            if name.removeprefix("refs/heads/") in (branch, commit := digest(repository + branch)):
                return commit, files
        raise KeyError(name)

    def answer_jobs(self, method, path, body):
        match method, path.split("/")[3:]:
            case "GET", ["hardware"]:
                return HARDWARE
            case "POST", [namespace]:
                self.start(namespace, json.loads(body))
            case "POST", [self.namespace, "j1", "cancel"]:
                self.stages[self.namespace] = "CANCELED"
            case "GET", [self.namespace, "j1", "logs"]:
                self.on_reading_log()
                return self.log()
            case "GET", [self.namespace, "j1"]:
                pass
            case _:
                raise KeyError(path)
        return self.describe()

    def answer_repository(self, repository, what, rest, query):
        if what == "refs":
            branches = self.repositories[repository]
            refs = [{"name": b, "ref": f"refs/heads/{b}", "targetCommit": digest(repository + b)} for b in branches]
            return {"branches": refs, "tags": [], "converts": []}
        name, _, folder = rest.partition("/")
        commit, files = self.revision(repository, unquote(name) or "main")
        if what != "tree":
            return {"id": repository, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
        if "recursive=true" in query.lower():
            return [
                {"type": "file", "path": path, "oid": digest(text), "size": len(text)} for path, text in files.items()
            ]
        assert unquote(folder) == "build"
        return [
            {"type": "directory", "path": path, "oid": commit} for path in {os.path.dirname(path) for path in files}
        ]

    def answer(self, method, target, body, headers):
        path, query = urlsplit(target)[2:4]
        if path == "/api/whoami-v2":
            return {"name": "me-myself"}
        if path.startswith("/api/jobs/"):
            return self.answer_jobs(method, path, body)
        if match := re.fullmatch(r"/api/organizations/([^/]+)/overview", path):
            return {"name": match[1], "trustedKernelPublisher": match[1] == "trusted"}
        if match := re.fullmatch(r"/api/kernels/([^/]+/[^/]+)/?(refs|tree|revision|)/?(.*)", path):
            return self.answer_repository(*match.groups(), query)
        if match := re.fullmatch(r"/kernels/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
            commit, files = self.revision(match[1], unquote(match[2]))
            headers |= {"X-Repo-Commit": commit, "ETag": f'"{digest(files[match[3]])}"'}
            return files[match[3]]
        raise KeyError(path)


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body, status, headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), 200, {}
        try:
            answer = self.server.answer(self.command, self.path, body, headers)
        except KeyError as error:
            answer, status, headers = {"error": f"{error} not found"}, 404, {"X-Error-Code": "EntryNotFound"}
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = serve

    def log_message(self, *arguments):
        pass
