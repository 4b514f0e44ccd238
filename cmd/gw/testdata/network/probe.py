"""Tries each way out that its arguments name, and prints a line on how it went."""
import ctypes
import errno
import os
import socket
import sys
from typing import Callable


def greeting(connection: socket.socket) -> str:
    with connection:
        connection.settimeout(20)
        return connection.recv(100).decode().strip()


def tcp(host: str, port: str) -> str:
    return greeting(socket.create_connection((host, int(port))))


def abstract(name: str) -> str:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("\0" + name)
    return greeting(connection)


def udp(host: str, port: str) -> str:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.socket(family, socket.SOCK_DGRAM).sendto(b"data", (host, int(port)))
    return "sent"


def dns(server: str) -> str:
    """Asks a server of its own choice, and takes an answer only from there."""
    family = socket.AF_INET6 if ":" in server else socket.AF_INET
    asker = socket.socket(family, socket.SOCK_DGRAM)
    asker.settimeout(20)
    asker.connect((server, 53))
    asker.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\6secret\4test\0\0\1\0\1")
    return socket.inet_ntoa(asker.recv(512)[-4:])


def opens(family: str, kind: str, protocol: str) -> str:
    socket.socket(getattr(socket, family), getattr(socket, kind), getattr(socket, protocol)).close()
    return "opened"


def ring() -> str:
    io_uring_setup = 425
    if ctypes.CDLL(None, use_errno=True).syscall(io_uring_setup, 1, ctypes.create_string_buffer(120)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return "opened"


PROBES: list[Callable[..., str]] = [tcp, abstract, udp, dns, opens, ring]

for argument in sys.argv[1:]:
    name, *words = argument.split()
    try:
        result = next(probe for probe in PROBES if probe.__name__ == name)(*words)
    except OSError as error:
        result = errno.errorcode.get(error.errno or 0, repr(error))
    print(f"{argument}: {result}")
