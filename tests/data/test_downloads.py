"""Downloads from a server that fails. Pauses are recorded and not waited out."""

import hashlib
import shutil
import socket
import ssl
import subprocess
import sys
import time

import pytest
import urllib3

from jaxmt.data.corpora import downloads, fetching
from jaxmt.runtime.errors import InputError
from tests.data.serving import CONTENT, PIECE, SHA256, serving

OTHER = CONTENT[::-1]


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("JAXMT_DATA_DIR", raising=False)
    return tmp_path / "cache/data/corpus/file"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda it: seconds.append(it.get_backoff_time()))
    return seconds


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def start(server):
    """Starts a process that downloads the file, says so first, and prints its checksum."""
    script = (
        "import hashlib, sys; from jaxmt.data.corpora import downloads; "
        "print(flush=True); "
        "print(hashlib.sha256(downloads.locate(*sys.argv[1:]).read_bytes()).hexdigest())"
    )
    command, started = [sys.executable, "-c", script, "corpus/file", server.url, SHA256], []

    def run():
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        started[-1].stdout.readline()
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def download(server, sha256=SHA256):
    return downloads.locate("corpus/file", server.url, sha256).read_bytes()


def left(cached):
    return [path.name for path in cached.parent.iterdir() if ".lock" not in path.name]


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_dropped_connections_cost_at_most_a_block_each(server, cached, validator):
    server.validator, server.piece, server.faults = validator, 50_000, ["drop"] * 15
    assert download(server) == CONTENT
    assert len(server.starts) == 16
    assert server.sent <= len(CONTENT) + 15 * (fetching.BLOCK_BYTES + 1)
    assert left(cached) == ["file"]


@pytest.mark.parametrize("faults", [["stall"], ["drop", "short"], ["drop", *[503] * 7]], ids=str)
def test_silence_a_short_range_and_an_outage_are_outlasted(server, monkeypatch, faults):
    monkeypatch.setattr(fetching, "SILENCE_SECONDS", 1)
    server.faults = list(faults)
    assert download(server) == CONTENT
    assert not server.faults and server.starts.count(0) == 1


def test_without_ranges_the_download_starts_again(server):
    server.ranges, server.faults = False, ["drop", "drop"]
    assert download(server) == CONTENT
    assert server.sent == len(CONTENT) + 2 * PIECE


def test_a_server_that_never_gets_further_is_given_up(server, pauses):
    server.ranges, server.faults = False, ["drop"] * 100
    with pytest.raises(InputError, match="the connection broke off"):
        download(server)
    assert len(server.starts) == 9 and sum(pauses) == 91


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
@pytest.mark.parametrize("new", [OTHER, OTHER + b"!", b"short"], ids=["same", "longer", "shorter"])
def test_two_editions_are_never_joined(server, validator, new):
    server.validator, server.faults = validator, ["drop", lambda: setattr(server, "content", new)]
    assert download(server, hashlib.sha256(new).hexdigest()) == new


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_a_new_edition_is_noticed_without_the_checksum(server, tmp_path, validator):
    server.validator, server.faults = validator, ["drop", lambda: setattr(server, "content", OTHER)]
    fetching.fetch(server.url, tmp_path / "part", lambda _: None)
    assert (tmp_path / "part").read_bytes() == OTHER


def test_a_cut_that_only_the_checksum_shows_is_fetched_again(server):
    server.lengths, server.faults = False, ["drop"]
    assert download(server) == CONTENT


def test_a_busy_server_is_asked_again(server):
    server.faults = [500, 429, 503]
    assert download(server) == CONTENT


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (403, 1), (503, 4)])
def test_a_refusal_is_one_line_with_the_way_round(server, cached, status, requests):
    server.faults = [status] * 100
    with pytest.raises(
        InputError, match=rf"^cannot download \S+: HTTP {status} .*JAXMT_DATA_DIR.*$"
    ):
        download(server)
    assert len(server.starts) == requests and not left(cached)


def test_an_offline_machine_waits_three_seconds(pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/file"
        with pytest.raises(InputError, match=f"{url}: Connection refused. .*JAXMT_DATA_DIR"):
            downloads.locate("corpus/file", url, SHA256)
    assert sum(pauses) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="Linux ignores calls when a queue is full")
def test_a_call_that_is_never_answered_is_not_repeated(pauses, monkeypatch):
    monkeypatch.setattr(fetching, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(fetching, "SILENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        url = f"http://127.0.0.1:{full.getsockname()[1]}/file"
        with socket.create_connection(full.getsockname()), pytest.raises(InputError, match="timed"):
            downloads.locate("corpus/file", url, SHA256)
    assert not pauses


@pytest.mark.parametrize(("faults", "beginnings"), [([], 1), (["drop", None] * 5, 2)])
def test_the_wrong_file_is_refused_and_not_kept(server, cached, faults, beginnings):
    server.content, server.faults = OTHER, list(faults)
    with pytest.raises(InputError, match="is not the published file"):
        download(server)
    assert server.starts.count(0) == beginnings and not left(cached)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_download_that_was_given_up_goes_on_next_time(server, cached, damaged):
    server.faults = ["drop", *[503] * 8]
    with pytest.raises(InputError, match="HTTP 503 .* bytes so far are kept"):
        download(server)
    assert not cached.exists()
    if damaged:
        part = cached.with_name("file.part")
        part.write_bytes(bytes(part.stat().st_size))
    assert download(server) == CONTENT
    assert server.starts.count(0) == 1 + damaged


def test_a_whole_file_is_not_fetched_again_after_a_stop_during_its_check(server, tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetching.fetch(server.url, tmp_path / "part", stop)
    fetching.fetch(server.url, tmp_path / "part", lambda _: None)
    assert (tmp_path / "part").read_bytes() == CONTENT
    assert server.sent == len(CONTENT) + 1


def test_a_killed_process_s_download_goes_on(server, cached, start):
    server.faults, part = ["stall"], cached.with_name("file.part")
    process = start()
    while not (part.exists() and part.stat().st_size > PIECE // 2):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert download(server) == CONTENT
    assert server.starts[1] >= PIECE // 2


def test_two_processes_share_one_download(server, start):
    server.faults = ["stall"]
    first = start()
    assert server.stalled.wait(60)
    second = start()
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(1)
    server.released.set()
    assert [each.stdout.read().strip() for each in (first, second)] == [SHA256] * 2
    assert server.starts == [0]


def test_a_cache_that_cannot_be_written_is_refused_before_the_download(server, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="JAXMT_CACHE_DIR"):
        download(server)
    assert not server.starts


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_system_s_certificates_are_trusted_and_no_others(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as server:
        with pytest.raises(InputError, match="certificate verify failed"):
            download(server)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        server.faults = ["drop"]
        assert download(server) == CONTENT
