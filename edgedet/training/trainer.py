"""Everything that an update changes: the weights, their average and the optimiser's state."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from edgedet.core.recipe import TrainSpec
from edgedet.models.network import Network, to_network_input
from edgedet.training.ema import ModelEma
from edgedet.training.hardware import Hardware
from edgedet.training.loader import Batch
from edgedet.training.losses.distillation import Distilled
from edgedet.training.losses.table import make_loss
from edgedet.training.optimizers import make_optimizers

_MOST_GRADIENT_NORM = 10.0


class Trainer:
    def __init__(self, network: Network, spec: TrainSpec, hardware: Hardware, teacher: Network | None) -> None:
        self._device = hardware.device
        self._network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._half = hardware.half_precision if spec.amp else None
        self._scaler = torch.GradScaler(self._device.type, enabled=self._half == torch.float16)
        self._optimizers = make_optimizers(network, spec, self._half)
        head_loss = make_loss(network, spec).train()
        self._loss: nn.Module = head_loss
        if teacher is not None:
            teacher.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._loss = Distilled(head_loss, teacher, spec.distill)
        if hardware.processes > 1:
            self._loss = DistributedDataParallel(self._loss)
        self.ema = ModelEma(network)

    def update(self, batches: Sequence[Batch], step: int, learning_rate: float) -> dict[str, Tensor]:
        """One update from the mean gradient of the batches. Returns the mean losses."""
        means: dict[str, Tensor] = {}
        for index, batch in enumerate(batches, 1):
            images = to_network_input(batch.images.to(self._device, non_blocking=True))
            with self._sharing_gradients(index == len(batches)):
                with torch.autocast(self._device.type, self._half, enabled=self._half is not None):
                    losses = self._loss(images, batch.labels)
                total = torch.stack(list(losses.values())).sum()
                self._scaler.scale(total / len(batches)).backward()
            means = {name: means.get(name, 0) + loss.detach() / len(batches) for name, loss in losses.items()}
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self._network.parameters(), _MOST_GRADIENT_NORM, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            self._scaler.step(optimizer)
        self._scaler.update()
        self._network.zero_grad()
        self.ema.update(step)
        return means

    def _sharing_gradients(self, share: bool) -> AbstractContextManager[None]:
        """Processes need to exchange gradients only after the last of the batches that they accumulate."""
        if isinstance(self._loss, DistributedDataParallel) and not share:
            return self._loss.no_sync()
        return nullcontext()

    def state(self) -> dict[str, Tensor]:
        tensors = {f"network/{key}": value for key, value in self._network.state_dict().items()}
        tensors |= {f"ema/{key}": value for key, value in self.ema.network.state_dict().items()}
        for index, (parameter, optimizer) in enumerate(self._optimized_parameters()):
            tensors |= {f"optimizer/{index}/{key}": value for key, value in optimizer.state[parameter].items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        self._network.load_state_dict(under("network/"))
        self.ema.network.load_state_dict(under("ema/"))
        for index, (parameter, optimizer) in enumerate(self._optimized_parameters()):
            # Fused optimisers need each moment laid out in memory as its parameter is, and on its device.
            optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
                for key, value in under(f"optimizer/{index}/").items()
            }

    def _optimized_parameters(self) -> list[tuple[Tensor, torch.optim.Optimizer]]:
        """In the order by which a saved state numbers them."""
        return [
            (parameter, optimizer)
            for optimizer in self._optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        ]
