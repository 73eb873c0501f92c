import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import redis

from flexiq_redis.transport.local import HOST, LocalRedis, ReservedPort, ServerNotStarted, prepare_server
from tests.support.waiting import wait_for

IMPORT = "import sys; from pathlib import Path; from flexiq_redis.transport.local import *\n"


def listening(port):
    with socket.socket() as sock:
        return sock.connect_ex((HOST, port)) == 0


def test_a_private_server_keeps_jobs_safely_and_leaves_nothing():
    with LocalRedis() as server, redis.Redis.from_url(server.url) as client:
        settings = client.config_get("*")
    assert (settings["bind"], settings["appendonly"], settings["maxmemory-policy"]) == (
        HOST,
        "yes",
        "noeviction",
    )
    assert not listening(server.port)
    assert not Path(settings["dir"]).exists()


def test_a_private_server_dies_with_its_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = IMPORT + "with LocalRedis() as s: print(s.port, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        port = int(owner.stdout.readline())
        assert listening(port)
        owner.kill()
    wait_for(lambda: not listening(port))


def test_a_missing_server_says_how_to_install_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServerNotStarted, match="apt install redis-server"), LocalRedis():
        pass


def test_a_server_that_will_not_start_is_quoted():
    with pytest.raises(ServerNotStarted, match="no-such-setting"), LocalRedis("--no-such-setting", "1"):
        pass


def test_a_foreground_server_has_its_port_and_folder_to_itself(tmp_path):
    folder = tmp_path / "my data"
    code = IMPORT + "exec_server(prepare_server(int(sys.argv[1]), Path(sys.argv[2])))"
    with closing(ReservedPort()) as port, closing(ReservedPort()) as spare:
        server = subprocess.Popen([sys.executable, "-c", code, str(port.number), folder])
        try:
            wait_for(lambda: listening(port.number))
            with pytest.raises(ServerNotStarted, match="choose another --port"):
                prepare_server(port.number, tmp_path / "other")
            with pytest.raises(ServerNotStarted, match="already uses"):
                prepare_server(spare.number, folder)
            wait_for((folder / "appendonlydir").exists)
        finally:
            server.terminate()
        assert server.wait() == 0
