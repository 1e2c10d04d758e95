"""Runs in a pod. Evaluates each expression in the JSON argument, and prints what came of it."""

import json
import os
import socket
import ssl
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

BLOCKED = "blocked"
TIMEOUT = 20


def _trusting(authority):
    """The default context reads the system's certificates, which costs more than all else here."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        context.load_verify_locations(cadata=authority)
    return context


def get(url, host=None, authority=None):
    context = _trusting(authority)
    request = urllib.request.Request(url, headers={"Host": host} if host else {})
    return urllib.request.urlopen(request, timeout=TIMEOUT, context=context).read().decode()


def handshake(address, host, authority):
    context = _trusting(authority)
    return bool(context.wrap_socket(socket.create_connection((address, 443), TIMEOUT), server_hostname=host))


def resolve(host):
    return socket.gethostbyname(host)


def datagram(address, port):
    with socket.socket(type=socket.SOCK_DGRAM) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect((address, port))
        connection.send(b"ping")
        return connection.recv(100).decode()


def connect(address, port):
    return bool(socket.create_connection((address, port), TIMEOUT))


def post(url, body, token):
    try:
        return _post(url, body, token).status
    except urllib.error.HTTPError as error:
        return error.code


def ask_model():
    body = json.dumps({"model": os.environ["OPENAI_MODEL"], "messages": [{"role": "user", "content": "Hello"}]})
    reply = _post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, os.environ["OPENAI_API_KEY"])
    return json.load(reply)["choices"][0]["message"]["content"]


def _post(url, body, token):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers), timeout=TIMEOUT)


def tell(address, port, message):
    with socket.create_connection((address, port), TIMEOUT) as connection:
        connection.sendall(json.dumps(message).encode() + b"\n")
        return json.loads(connection.makefile().readline())


def outcome(expression):
    try:
        return eval(expression)
    except OSError:
        return BLOCKED


if __name__ == "__main__":
    checks = json.loads(sys.argv[1])
    # Where a plug-in drops packets in silence, each blocked check waits for the timeout.
    with ThreadPoolExecutor(len(checks)) as pool:
        print(json.dumps(dict(zip(checks, pool.map(outcome, checks.values()), strict=True))))
