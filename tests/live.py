"""Real Mosquitto brokers on loopback ports, each with one client that hears every topic."""

import socket
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import paho.mqtt.client as mqtt

from tests.needs import program

HOST = "127.0.0.1"
_STATES = "$SYS/broker/connection/+/state"


def free_ports(nodes):
    with ExitStack() as stack:
        held = {node: stack.enter_context(socket.create_server((HOST, 0))) for node in nodes}
        return {node: own.getsockname()[1] for node, own in held.items()}


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the brokers did not get there in time"
        time.sleep(0.02)


class Watcher:
    def __init__(self, port):
        self.heard, self.bridges, self.listening = [], set(), False
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda client, *_: client.subscribe([("#", 2), (_STATES, 1)])
        self.client.on_subscribe = lambda *_: setattr(self, "listening", True)
        self.client.on_message = self._hear
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.connect_async(HOST, port)
        self.client.loop_start()

    def _hear(self, _client, _data, message):
        if not message.topic.startswith("$SYS"):
            self.heard.append((message.topic, message.payload.decode()))
        elif message.payload == b"1":
            self.bridges.add(message.topic)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def _stop(process):
    process.kill()
    process.wait()


@contextmanager
def running(bridges, ports, folder):
    """`bridges` is each node's configuration. Yields each node's `Watcher`, with all bridges up."""
    with ExitStack() as stack:
        watchers = {}
        # Last first, since the end that is called mostly comes later, and a retry takes seconds.
        for number, node in enumerate(sorted(bridges, reverse=True)):
            file = folder / f"broker{number}.conf"
            own = f"listener {ports[node]} {HOST}\nallow_anonymous true\nmax_queued_messages 5000\n"
            file.write_text(own + bridges[node], encoding="utf-8")
            process = subprocess.Popen(
                [program("mosquitto"), "-c", file], stderr=subprocess.DEVNULL
            )
            stack.callback(_stop, process)
            watchers[node] = Watcher(ports[node])
            stack.callback(watchers[node].close)
            wait_for(lambda own=watchers[node]: own.listening)
        ends = 2 * sum(text.count("\nconnection ") for text in bridges.values())
        wait_for(lambda: sum(len(own.bridges) for own in watchers.values()) == ends)
        time.sleep(0.5)  # a bridge says that it is up just before it subscribes
        yield watchers


def heard(watchers):
    return Counter((node, *message) for node, own in watchers.items() for message in own.heard[:])
