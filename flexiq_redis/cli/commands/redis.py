"""`redis start` and `redis status`."""

from datetime import timedelta
from pathlib import Path

import click

from flexiq_redis.api.wire import document, int64
from flexiq_redis.cli.command import command, group
from flexiq_redis.cli.rendering.output import Column, duration, note, print_fields
from flexiq_redis.cli.session import Session

redis = group("redis", "Start a local Redis that keeps jobs, or look at one.", "redis start", "redis status")

_STATUS: dict[str, Column] = {
    "url": "url",
    "server": "server",
    "role": "role",
    "uptime": duration("uptime"),
    "round trip": lambda status: f"{status['roundTripMs']} ms",
    "memory": lambda status: f"{int(status['usedMemory']) / 2**20:.1f} MiB" if "usedMemory" in status else None,
    "eviction": "evictionPolicy",
    "append-only": "appendOnly",
    "clients": "clients",
}


@command("start", "redis start", "redis start --port 6400 --data-dir ./data", parent=redis)
@click.option("--port", type=int, default=6379, show_default=True, metavar="PORT", help="On 127.0.0.1.")
@click.option("--data-dir", type=click.Path(path_type=Path), help="[default: redis-PORT, beside the config file]")
def start(_session: Session, port: int, data_dir: Path | None) -> None:
    """Run the installed redis-server or valkey-server, until Ctrl-C.

    It listens on loopback alone, keeps an append-only file, and never evicts.
    """
    from flexiq_redis.client.settings import DEFAULT_URL, config_path
    from flexiq_redis.transport.local import HOST, exec_server, prepare_server

    data_dir = data_dir or config_path().with_name(f"redis-{port}")
    server = prepare_server(port, data_dir)
    note(f"starting Redis on {HOST}:{port}, with its data in {data_dir}")
    if f":{port}/" not in DEFAULT_URL:
        note(f"to use it: export FLEXIQ_REDIS_URL=redis://{HOST}:{port}/0")
    exec_server(server)


@command("status", "redis status", parent=redis)
def status(session: Session) -> None:
    """Show whether Redis answers, and how it is set up."""
    from flexiq_redis.transport.probe import vitals

    session.require_redis("'redis status'")
    core = session.queue.core
    found = vitals(core.transport)
    info, answer = found.info, document(url=core.target.redacted, round_trip_ms=round(found.round_trip * 1000, 2))
    if info:
        answer |= int64(used_memory=int(info["used_memory"])) | document(
            server=f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}",
            role="replica" if info.get("role") == "slave" else "primary",
            uptime=timedelta(seconds=int(info["uptime_in_seconds"])),
            eviction_policy=info.get("maxmemory_policy"),
            append_only=info.get("aof_enabled") == "1",
            clients=int(info["connected_clients"]),
        )
    session.show(answer, lambda answer: print_fields(_STATUS, answer))
