"""Lightning Fabric for this process alone, or for those that torchrun started."""

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment

from bev.ranks import join_processes, local_world_size, world_size


def launch_fabric(device: torch.device) -> Fabric:
    """A launched Fabric on this kind of device.

    The environment is named, not detected: in a SLURM job, Lightning would expect a process for
    each task.
    """
    if world_size() == 1:
        return Fabric(accelerator=device.type, devices=1, plugins=[LightningEnvironment()])
    join_processes()
    fabric = Fabric(
        accelerator=device.type,
        devices=local_world_size(),
        num_nodes=world_size() // local_world_size(),
        strategy="ddp_find_unused_parameters_true",
        plugins=[TorchElasticEnvironment()],
    )
    fabric.launch()
    return fabric
