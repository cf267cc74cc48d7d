"""DCGAN augmentation. The generator draws a slice together with its masks, or its pictures would have no labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ctlabel.networks.runtime import device, forward
from ctlabel.networks.training import Budget, adam, train_network

SIDE = 64
LATENT = 64
BATCH = 32
HU_RANGE = (-1024.0, 600.0)


class Dcgan(nn.Module):
    """Pictures are [n, 3, 64, 64] from -1 to 1: the slice, the right lung and the left lung."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        widths = [8 * width, 4 * width, 2 * width, width]
        grow: list[nn.Module] = [nn.ConvTranspose2d(LATENT, widths[0], 4)]
        for inputs, outputs in zip(widths, [*widths[1:], 3], strict=True):
            grow += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
        self.generator = nn.Sequential(*grow, nn.Tanh())
        shrink: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2)]
        for inputs in widths[:0:-1]:
            shrink += [nn.Conv2d(inputs, 2 * inputs, 4, 2, 1), nn.BatchNorm2d(2 * inputs), nn.LeakyReLU(0.2)]
        self.discriminator = nn.Sequential(*shrink, nn.Conv2d(widths[0], 1, 4))

    def draw(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        return forward(self.generator, torch.from_numpy(rng.standard_normal((count, LATENT, 1, 1), np.float32)))

    def slices(self, count: int, pixels: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """HU [n, y, x] and lung shares [n, 2, y, x]."""
        with torch.no_grad():
            pictures = (functional.interpolate(self.draw(count, rng), pixels, mode="bilinear").cpu().numpy() + 1) / 2
        shares = pictures[:, 1:] / np.maximum(pictures[:, 1:].sum(axis=1, keepdims=True), 1)
        return pictures[:, 0] * (HU_RANGE[1] - HU_RANGE[0]) + HU_RANGE[0], shares


def train_gan(real: Callable[[int, np.random.Generator], tuple[torch.Tensor, torch.Tensor]], budget: Budget) -> Dcgan:
    """`real` draws HU [n, 1, y, x] and lung shares [n, 2, y, x]."""
    gan = Dcgan()

    def both_losses(rng: np.random.Generator) -> torch.Tensor:
        hu, shares = real(BATCH, rng)
        scaled = ((hu - HU_RANGE[0]) / (HU_RANGE[1] - HU_RANGE[0])).clamp(0, 1)
        pictures = functional.adaptive_avg_pool2d(torch.cat([scaled, shares], dim=1), SIDE).to(device()) * 2 - 1
        drawn = gan.draw(BATCH, rng)
        # One backward pass serves both players: the discriminator is frozen while it judges for the generator.
        gan.discriminator.requires_grad_(False)
        fooling = functional.softplus(-forward(gan.discriminator, drawn)).mean()
        gan.discriminator.requires_grad_(True)
        missed = functional.softplus(-forward(gan.discriminator, pictures)).mean()
        return fooling + missed + functional.softplus(forward(gan.discriminator, drawn.detach())).mean()

    train_network("gan", gan, both_losses, budget, adam(6e-4, weight_decay=0, betas=(0.5, 0.999)))
    return gan
