"""Where a cluster is and how to log in. Options have the names of Kafka's Java client."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from typing import Any

from streamer.cdc import secrets
from streamer.cdc.faults import Fault

_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM": "org.apache.kafka.common.security.scram.ScramLoginModule",
}
_PYTHON_NAMES = {
    "security.protocol": "security_protocol",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
    "sasl.kerberos.service.name": "sasl_kerberos_service_name",
    "ssl.truststore.location": "ssl_cafile",
    "ssl.keystore.location": "ssl_certfile",
    "ssl.key.password": "ssl_password",
}
_STORES = ("ssl.truststore", "ssl.keystore")
_LOGIN = re.compile(r"""(username|password)\s*=\s*(["'])((?:\\.|(?!\2).)*)\2""")
# At DEBUG, these loggers of kafka-python write out its settings and each request, which have the passwords.
_TELLING = ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser")


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


@dataclass(frozen=True)
class Connection:
    """A cluster's address and options, which it translates for Spark and for kafka-python."""

    servers: str
    options: tuple[tuple[str, str], ...] = ()

    def check(self) -> None:
        options = dict(self.options)
        secrets.refuse_plain(options)
        for store in _STORES:
            is_binary = options.get(f"{store}.location", "").lower().endswith((".jks", ".p12", ".pfx"))
            if options.get(f"{store}.type", "JKS" if is_binary else "PEM").upper() != "PEM":
                message = f"{store}.location must be a PEM file, since kafka-python reads it too."
                raise Fault("INVALID_OPTION", message, "Export it with `keytool -exportcert -rfc` or `openssl pkcs12`.")

    def for_spark(self) -> dict[str, str]:
        options = self._resolved()
        options |= {f"{store}.type": "PEM" for store in _STORES if f"{store}.location" in options}
        user, password = options.pop("sasl.username", None), options.pop("sasl.password", "")
        if user is not None:
            module = _MODULES["SCRAM" if options.setdefault("sasl.mechanism", "PLAIN") != "PLAIN" else "PLAIN"]
            user, password = (re.sub(r'(["\\])', r"\\\1", text) for text in (user, password))
            options["sasl.jaas.config"] = f'{module} required username="{user}" password="{password}";'
        defaults = {"bootstrap.servers": secrets.resolved(self.servers), "isolation.level": "read_committed"}
        return {f"kafka.{name}": value for name, value in (defaults | options).items()}

    def for_python(self) -> dict[str, Any]:
        options = self._resolved()
        for name, _, value in _LOGIN.findall(options.get("sasl.jaas.config", "")):
            options[f"sasl.{name}"] = re.sub(r"\\(.)", r"\1", value)
        for name in _TELLING if options.keys() & {"sasl.password", "ssl.key.password"} else ():
            logging.getLogger(name).addFilter(_is_above_debug)
        if "sasl.username" in options:
            options.setdefault("sasl.mechanism", "PLAIN")
        return {
            "bootstrap_servers": [server.strip() for server in secrets.resolved(self.servers).split(",")],
            "ssl_check_hostname": options.get("ssl.endpoint.identification.algorithm") != "",
            **{_PYTHON_NAMES[name]: value for name, value in options.items() if name in _PYTHON_NAMES},
        }

    def without_secrets(self, message: str) -> str:
        return secrets.hidden(message, (value for _, value in self.options))

    def _resolved(self) -> dict[str, str]:
        return {name.removeprefix("kafka."): secrets.resolved(value) for name, value in self.options}
