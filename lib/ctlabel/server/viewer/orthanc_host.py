"""Runs Orthanc until standard input closes: python -m ctlabel.server.viewer.orthanc_host PROGRAM SETTINGS [SOCKET]

With SOCKET, this process is in a network of its own, and relays that listening socket, which is the machine's
loopback, to Orthanc inside.
"""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import sys
import threading

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def main() -> None:
    program, settings, *handed = sys.argv[1:]
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C reaches Orthanc too, whose end is this process's end
    if sys.platform == "linux" and handed:
        import fcntl

        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        threading.Thread(target=_accept, args=[socket.socket(fileno=int(handed[0]))], daemon=True).start()
    orthanc = subprocess.Popen([program, settings], stdin=subprocess.DEVNULL)
    threading.Thread(target=_end_with_parent, args=[orthanc], daemon=True).start()
    orthanc.wait()


def _end_with_parent(orthanc: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    orthanc.terminate()


def _accept(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=_relay, args=[listener.accept()[0], listener.getsockname()], daemon=True).start()


def _relay(outside: socket.socket, address: tuple[str, int]) -> None:
    with contextlib.suppress(OSError), outside, socket.create_connection(address) as inside:
        requests = threading.Thread(target=_copy, args=[outside, inside], daemon=True)
        requests.start()
        _copy(inside, outside)
        requests.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main()
