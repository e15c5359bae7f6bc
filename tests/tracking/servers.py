"""Trackers on loopback: MLflow's own server, and enough of W&B's for its real client."""

import contextlib
import gzip
import json
import threading
from dataclasses import dataclass, field

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Server:
    """Serves a WSGI application. While `answers` is clear, every request hangs."""

    def __init__(self, application):
        self.answers = threading.Event()
        self.answers.set()
        self._application = application
        self._server = make_server("127.0.0.1", 0, self._serve, True, request_handler=Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def _serve(self, environment, start_response):
        if self.answers.is_set():
            return self._application(environment, start_response)
        self.answers.wait()
        return Response(status=503)(environment, start_response)

    @contextlib.contextmanager
    def running(self):
        thread = threading.Thread(target=self._server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield self
        finally:
            self.answers.set()
            self._server.shutdown()
            thread.join()


@dataclass
class WandbRun:
    fields: dict = field(default_factory=dict)  # the variables of its upsertBucket mutations
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def config(self):
        return {key: x["value"] for key, x in json.loads(self.fields["config"]).items()}


class Wandb:
    """Stores what W&B's client sends, and answers its questions about a run that it resumes."""

    def __init__(self):
        self.runs, self.traffic = {}, []

    def __call__(self, environment, start_response):
        request = Request(environment)
        body = request.get_data()
        if request.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.traffic.append(body.decode(errors="replace"))
        answer = {}
        if request.path == "/graphql":
            answer = {"data": self._query(json.loads(body), request.host_url)}
        elif request.path.endswith("/file_stream"):
            self._stream(self.runs[request.path.split("/")[-2]], json.loads(body))
        response = Response(json.dumps(answer), mimetype="application/json")
        return response(environment, start_response)

    def _query(self, content, url):
        query, given = content["query"], content.get("variables") or {}
        if "upsertBucket" in query:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, WandbRun())
            run.fields |= {key: x for key, x in given.items() if x is not None}
            project = {"id": "p", "name": run.fields["project"], "entity": {"name": "team"}}
            bucket = {"id": name, "name": name, "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "RunResumeStatus" in query:
            bucket = self._resume_status(given["name"]) if given["name"] in self.runs else None
            return {"model": {"id": "p", "entity": {"name": "team"}, "bucket": bucket}}
        if "createRunFiles" in query:
            files = [{"name": x, "uploadUrl": f"{url}upload/{x}"} for x in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "team", "flags": "{}", "teams": {"edges": []}}}
        return {}

    def _resume_status(self, name):
        run = self.runs[name]
        run.exit_code = None
        return {
            "id": name,
            "name": name,
            "config": run.fields["config"],
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }

    def _stream(self, run, content):
        files = content.get("files", {})
        run.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", ()))
        for line in files.get("wandb-summary.json", {}).get("content", ()):
            run.summary = json.loads(line)
        if content.get("complete"):
            run.exit_code = content["exitcode"]
