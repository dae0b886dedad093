"""`clear-hpv ui`: Dagster's UI and daemon, and MLflow's UI."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from clear_hpv_assets.defs.automation import MANUAL_VARIABLE, STARTED_VARIABLE
from clear_hpv_assets.defs.runner import open_instance
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.registry import (
    artifact_location,
    open_registry,
    server_uri,
    tracking_uri,
)
from clear_hpv_assets.store.setup import set_up

_HOST = "127.0.0.1"
_SECONDS_TO_STOP = 15


def serve(layout: Layout, port: int, mlflow_port: int, manual: bool) -> None:
    commands = {"Dagster": (port, ["dagster", "dev", "--log-level", "warning"])}
    _refuse_if_taken(port, "--port")
    set_up(layout)
    if not server_uri(layout):
        _refuse_if_taken(mlflow_port, "--mlflow-port")
        open_registry(layout)
        store = ["--backend-store-uri", tracking_uri(layout), "--no-serve-artifacts"]
        store += ["--default-artifact-root", str(artifact_location(layout))]
        commands["MLflow"] = (mlflow_port, ["mlflow", "server", "--workers", "1", *store])
    with open_instance(layout):
        pass  # This registers the cohorts as partitions, and ends runs that were killed.

    environment = os.environ | {
        "CLEAR_HPV_STUDY": str(layout.root),
        "DAGSTER_HOME": str(layout.dagster_home),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        STARTED_VARIABLE: str(time.time()),
        MANUAL_VARIABLE: "1" if manual else "",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
    }
    # Also where the shell told us to ignore SIGINT, which the servers would inherit.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    servers: dict[str, subprocess.Popen[bytes]] = {}
    log_path = layout.dagster_home / "ui.log"
    try:
        with log_path.open("wb") as log:
            for name, (own_port, command) in commands.items():
                servers[name] = subprocess.Popen(
                    [sys.executable, "-m", *command, "--host", _HOST, "--port", str(own_port)],
                    cwd=layout.root,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        click.echo(f"Starting. Ctrl-C stops everything. The log is {log_path}.", err=True)
        _watch(servers, {name: own_port for name, (own_port, _) in commands.items()}, log_path)
    except KeyboardInterrupt:
        click.echo("\nStopping.", err=True)
    finally:
        _stop(list(servers.values()))
        with open_instance(layout):
            pass


def _watch(servers: dict[str, subprocess.Popen[bytes]], ports: dict[str, int], log: Path) -> None:
    while True:
        for name, server in servers.items():
            if server.poll() is not None:
                raise UserError(f"{name} stopped. {log} says why.")
            if name in ports and _answers(ports[name]):
                click.echo(f"{name}: http://{_HOST}:{ports.pop(name)}")
        time.sleep(0.5)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _refuse_if_taken(port: int, option: str) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is not free. Choose another with {option}.") from None


def _stop(servers: list[subprocess.Popen[bytes]]) -> None:
    """Ask politely, and then end whatever the servers started and left behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    roots = [psutil.Process(server.pid) for server in servers if server.poll() is None]
    family = [*roots, *(child for root in roots for child in root.children(recursive=True))]
    for root in roots:
        root.send_signal(signal.SIGINT)
    psutil.wait_procs(roots, _SECONDS_TO_STOP)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(family, 2)
