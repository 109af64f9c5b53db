"""A short-lived client of an echo server. usage: short_client.py ADDRESS PORT ENDING"""

# The bare module starts several times faster than `socket`, and this runs a thousand times.
import _socket
import posix
import sys

address, port, ending = sys.argv[1:]
MESSAGE = bytes(range(251)) * 8

sock = _socket.socket()
sock.connect((address, int(port)))
sock.sendall(MESSAGE)
assert sock.recv(len(MESSAGE), _socket.MSG_WAITALL) == MESSAGE

if ending == "close":
    sock.close()
elif ending == "exit-unclosed":
    posix._exit(0)
elif ending == "exit-unread":
    sock.sendall(MESSAGE)
    sock.recv(1)
elif ending == "killed-listening":
    listener = _socket.socket()
    listener.listen()
    posix.write(1, b"!")
    sock.recv(1)
else:
    posix.write(1, b"!")
    while True:
        sock.sendall(MESSAGE)
        sock.recv(len(MESSAGE))
