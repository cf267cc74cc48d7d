"""A model's learnt arrays with the settings needed to use them, as one safetensors file."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ctlabel.errors import Damaged, NotWritten
from ctlabel.files import checksum, replacing
from ctlabel.networks.fusing import fuse
from ctlabel.networks.runtime import on_device

Network = TypeVar("Network", bound=torch.nn.Module)


@dataclass(frozen=True, eq=False)
class Weights:
    """Tensor names start with the part they belong to, such as `unet.`."""

    tensors: dict[str, torch.Tensor]
    settings: dict[str, Any]
    _ready: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, settings: dict[str, Any], **parts: torch.nn.Module) -> Self:
        """Rounded to half precision here, so that what is scored is what is stored."""
        return cls(
            {
                f"{part}.{name}": _compact(tensor)
                for part, network in parts.items()
                for name, tensor in network.state_dict().items()
            },
            settings,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return cls(tensors, json.loads(file.metadata()["settings"]))
        except (OSError, SafetensorError) as error:
            raise Damaged(f"The weights file {path} is missing or corrupt.") from error

    def save(self, path: Path) -> str:
        """Write the file and read it back. Returns its checksum."""
        content = save(self.tensors, {"settings": json.dumps(self.settings)})
        with replacing(path) as draft:
            draft.write_bytes(content)
            if (written := checksum(draft)) != hashlib.sha256(content).hexdigest():
                raise NotWritten(f"{path} did not read back as it was written; check the disk.")
        return written

    def part(self, part: str) -> dict[str, torch.Tensor]:
        """Return one network's tensors, by their names in that network."""
        return {k.removeprefix(f"{part}."): v for k, v in self.tensors.items() if k.startswith(f"{part}.")}

    def fits(self, part: str, network: torch.nn.Module) -> bool:
        own, wanted = ({name: t.shape for name, t in one.items()} for one in (self.part(part), network.state_dict()))
        return own == wanted

    def fill(self, part: str, network: Network) -> Network:
        network.load_state_dict(self.part(part))
        return network

    def network(self, part: str, build: Callable[[], Network]) -> Network:
        """Return the part ready for inference. It is built once."""
        if part not in self._ready:
            network = self.fill(part, build()).eval()
            fuse(network)
            self._ready[part] = on_device(network)
        return self._ready[part]


def warm_start(network: torch.nn.Module, part: str, start: Weights | None) -> bool:
    """Fill the network from `start`, if that has a part of its shape. Returns whether it did."""
    if start is None or not start.fits(part, network):
        return False
    start.fill(part, network)
    return True


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    return (tensor.half() if tensor.ndim > 1 else tensor.clone()).contiguous()
