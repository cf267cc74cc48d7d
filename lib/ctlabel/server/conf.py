"""The app's `--conf` settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, Self

from ctlabel.engine.registry import PROMPTER, SAVED, SCRIBBLES, pipeline_named
from ctlabel.errors import Refusal
from ctlabel.learning.planning import STEPS
from ctlabel.pipelines.common.options import Option
from ctlabel.store.site import Site

RETRAIN_AFTER = Option(
    "retrain_after", 5, "New corrected studies that start a training; 0 for never", limits=(0, 10**6)
)
PRELABEL = Option("prelabel", 3, "Coming studies to run models on ahead of time; 0 for none", limits=(0, 1000))
SECOND_READINGS = Option("second_readings", 0, "The percentage of studies that two people read", limits=(0, 100))
TRAINING = (
    Option("train_seconds", 0, "Time budget of a training; 0 for each model's own", limits=(0, 7 * 24 * 3600)),
    Option("train_steps", 0, "End a training sooner, after this many steps", limits=STEPS.limits),
)
_KEYS = (
    "models",
    "allow",
    "hosts",
    RETRAIN_AFTER.name,
    PRELABEL.name,
    SECOND_READINGS.name,
    *(option.name for option in TRAINING),
    "server_mode",
)


@dataclass(frozen=True)
class Conf:
    models: frozenset[str] | None  # None for all
    allow: tuple[IPv4Network | IPv6Network, ...]
    hosts: tuple[str, ...]
    retrain_after: int
    prelabel: int
    training: dict[str, int]
    second_reading_share: float

    @classmethod
    def parse(cls, conf: Mapping[str, Any], site: Site | None = None) -> Self:
        if unknown := sorted(conf.keys() - set(_KEYS)):
            raise Refusal(f"There is no --conf {unknown[0]}; the settings are {', '.join(_KEYS[:-1])}.")
        named = _items(conf.get("models", "all"))
        untrained = {SAVED: SAVED, PROMPTER.name: PROMPTER.name, SCRIBBLES: PROMPTER.name}
        chosen = None if "all" in named else frozenset(untrained.get(n) or pipeline_named(n, site).name for n in named)
        try:
            allow = tuple(ip_network(network, strict=False) for network in _items(conf.get("allow", "")))
        except ValueError as error:
            raise Refusal(f"--conf allow takes networks such as 192.168.1.0/24: {error}.") from error
        numbers = {
            o.name: int(o.parse(conf.get(o.name, o.default)))
            for o in (RETRAIN_AFTER, PRELABEL, SECOND_READINGS, *TRAINING)
        }
        training = {o.name.removeprefix("train_"): numbers[o.name] for o in TRAINING if numbers[o.name]}
        hosts = tuple(host.lower() for host in _items(conf.get("hosts", "")))
        return cls(
            chosen,
            allow,
            hosts,
            numbers[RETRAIN_AFTER.name],
            numbers[PRELABEL.name],
            training,
            numbers[SECOND_READINGS.name] / 100,
        )

    def serves(self, model: str) -> bool:
        return self.models is None or model in self.models


def _items(text: Any) -> list[str]:
    return [item.strip() for item in str(text).split(",") if item.strip()]
