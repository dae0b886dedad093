"""Starting and ending the real processes that the acceptance tests watch."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=30).status == 200
    except OSError:
        return False


def wait_for(condition, seconds=300, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(pause)
    return result


def family(process):
    try:
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill(process):
    """`kill -9`, with all its children."""
    if process.poll() is None:
        members = family(process)
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        wait_for(lambda: not any(map(is_alive, members)), 30)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def running(*command, cwd=None, **environment):
    process = subprocess.Popen([*map(str, command)], cwd=cwd, env=os.environ | environment)
    try:
        yield process
    finally:
        kill(process)
