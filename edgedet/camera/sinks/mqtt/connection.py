"""A connection to a broker, on which each message is waited for."""

import ssl
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from edgedet.camera.config import Mqtt
from edgedet.camera.sinks.publisher import BadMessageError, RefusedError
from edgedet.core.errors import EdgedetError, first_line

_KEEPALIVE_SECONDS = 15
_ANSWER_SECONDS = 5
_PACKET_OVERHEAD = 16  # bytes beside the topic and the payload
_BAD_LOGIN_REASONS = ("Not authorized", "Bad user name or password")
_BAD_MESSAGE_REASONS = ("Packet too large", "Payload format invalid")


def broker_port(config: Mqtt) -> int:
    return config.port or (8883 if _uses_tls(config) else 1883)


def _uses_tls(config: Mqtt) -> bool:
    """Port 8883 means TLS, so that no password goes in clear."""
    return bool(config.tls or config.ca or config.certificate or config.port == 8883)


class BrokerConnection:
    """Speaks MQTT 5 wherever the broker does, since 3.1.1 acknowledges a message that the broker throws away.

    A client that fails is discarded with its own queue, so that only the outbox holds unconfirmed events.
    """

    def __init__(self, config: Mqtt) -> None:
        if config.password is not None and not config.username:
            raise EdgedetError("mqtt has a password but no username: add `username`")
        self._config = config
        self._tls = _tls_context(config) if _uses_tls(config) else None
        self._client: Client | None = None
        self._largest_packet: int | None = None

    @property
    def is_open(self) -> bool:
        return self._client is not None

    def open(self, client_id: str, will_topic: str) -> None:
        for protocol in (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311):
            try:
                refusal = self._connect(protocol, client_id=client_id, will_topic=will_topic)
            except OSError as error:
                address = f"{self._config.host}:{broker_port(self._config)}"
                reason = error.strerror or first_line(error)
                raise ConnectionError(
                    f"no connection to {address} {'with' if self._tls else 'without'} TLS ({reason})"
                ) from None
            if refusal != "Unsupported protocol version":
                break
        if refusal:
            remedy = ": check `username` and `password`" if refusal in _BAD_LOGIN_REASONS else ""
            raise RefusedError(f"the broker refused the connection ({refusal}){remedy}")

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Return only when the broker has accepted it."""
        assert self._client
        if self._largest_packet and len(payload) + len(topic.encode()) + _PACKET_OVERHEAD > self._largest_packet:
            raise BadMessageError(f"the broker refused a message to {topic} (Packet too large)")
        reasons: dict[int, Any] = {}
        self._client.on_publish = lambda _client, _data, mid, reason, _properties: reasons.update({mid: reason})
        sent = self._client.publish(topic, payload, qos=1, retain=retain)
        self.pump(until=lambda: sent.mid in reasons)
        reason = reasons[sent.mid]
        if reason.is_failure:
            kind = BadMessageError if str(reason) in _BAD_MESSAGE_REASONS else RefusedError
            raise kind(f"the broker refused a message to {topic} ({reason})")

    def pump(self, until: Callable[[], bool] = lambda: True) -> None:
        """Run the connection once, and on until the condition holds."""
        assert self._client
        deadline = time.monotonic() + _ANSWER_SECONDS
        while True:
            code = self._client.loop(0 if until() else 0.1)
            if not code and until():
                return
            if code or time.monotonic() > deadline:
                self.discard()
                raise ConnectionError(error_string(code).rstrip(".") if code else "the broker does not answer")

    def close(self) -> None:
        """Say goodbye, so that the broker does not publish the will."""
        if self._client:
            self._client.disconnect()
        self.discard()

    def discard(self) -> None:
        if self._client and (connection := self._client.socket()):
            connection.close()
        self._client = None

    def _connect(self, protocol: MQTTProtocolVersion, client_id: str, will_topic: str) -> str | None:
        """Gives the broker's reason if it refuses."""
        config, answers = self._config, []
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
        client.will_set(will_topic, "offline", qos=1, retain=True)
        client.on_connect = lambda _client, _data, _flags, reason, properties: answers.append((reason, properties))
        if config.username:
            client.username_pw_set(config.username, config.password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.connect(config.host, broker_port(config), _KEEPALIVE_SECONDS)
        self._client = client
        try:
            self.pump(until=client.is_connected)
        except ConnectionError:
            if answers and answers[0][0].is_failure:
                return str(answers[0][0])
            raise
        self._largest_packet = getattr(answers[0][1], "MaximumPacketSize", None)
        return None


def _tls_context(config: Mqtt) -> ssl.SSLContext:
    """The broker's certificate and name are always checked."""
    try:
        context = ssl.create_default_context(cafile=config.ca)
        if config.certificate:
            context.load_cert_chain(config.certificate, config.key, password="")
    except OSError as error:
        raise EdgedetError(
            f"mqtt's ca, certificate or key cannot be loaded ({first_line(error)}): give unencrypted PEM files"
        ) from None
    return context
