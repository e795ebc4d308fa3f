"""A CUDA device for machines without one: tensors that say `cuda:0`, and compute on the CPU.

PyTorch's dispatcher, autocast and autograd treat them as CUDA tensors. As real ones do, they refuse to be mixed
with CPU tensors or to become arrays. No CUDA kernel runs, so this says nothing of speed, memory or rounding.
"""

from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class FakeCudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.values_on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        raise RuntimeError("a fake CUDA tensor is used outside of fake_cuda()")

    def __reduce_ex__(self, protocol):
        return self.values_on_cpu.__reduce_ex__(protocol)

    def __repr__(self):
        return f"FakeCudaTensor({self.values_on_cpu})"

    @torch.no_grad()
    def backward(self):
        """Autograd's own nodes, in a walk of ours: its engine would ask the driver for streams."""
        users = {self.grad_fn: []}
        for node in (nodes := [self.grad_fn]):
            for earlier, _ in node.next_functions:
                if earlier is not None:
                    if earlier not in users:
                        nodes.append(earlier)
                    users.setdefault(earlier, []).append(node)
        gradients = {(self.grad_fn, 0): torch.ones_like(self)}
        for node in TopologicalSorter(users).static_order():
            given = [gradients.pop((node, slot), None) for slot in range(len(node._input_metadata))]
            results = getattr(node, "apply", node)(*given)
            results = results if isinstance(results, tuple) else (results,)
            for (earlier, slot), gradient in zip(node.next_functions, results, strict=False):
                if earlier is not None and gradient is not None:
                    wanted = earlier._input_metadata[slot]
                    gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                    gradients[earlier, slot] = gradient + gradients.get((earlier, slot), 0)

    def tolist(self):
        return self.values_on_cpu.tolist()


class Dispatch(TorchDispatchMode):
    """Sees every operator, also those that make a CUDA tensor out of none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = tensors_in([*args, *kwargs.values()])
        devices = [
            each.type for each in (*args, *kwargs.values()) if isinstance(each, torch.device)
        ]
        if FakeCudaTensor not in map(type, tensors) and "cuda" not in devices:
            return operator(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # composites such as `to` then arrive whole
            with self:
                result = operator.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        refuse_mixed_devices(operator, tensors)
        return compute(operator, args, kwargs, tensors)


def tensors_in(values):
    nested = (each if isinstance(each, (list, tuple)) else [each] for each in values)
    return [each for part in nested for each in part if isinstance(each, torch.Tensor)]


def mapped(change, value):
    """With `change` applied to each tensor in it."""
    if isinstance(value, (list, tuple)):
        return type(value)([mapped(change, each) for each in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def on_cpu(tensor):
    return getattr(tensor, "values_on_cpu", tensor)


def refuse_mixed_devices(operator, tensors):
    strays = [each for each in tensors if not isinstance(each, FakeCudaTensor)]
    if operator.overloadpacket in COPIES or len(strays) == len(tensors):
        return
    if operator.overloadpacket in INDEXING and isinstance(tensors[0], FakeCudaTensor):
        strays = [each for each in strays if each.is_floating_point()]  # indices may stay behind
    if "_fused_" not in operator.name():  # a fused optimiser reads even its step on the device
        strays = [each for each in strays if each.ndim]
    if strays or "mkldnn" in operator.name():
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operator} found cuda:0 and cpu"
        )


def compute(operator, args, kwargs, tensors):
    options = {name: mapped(on_cpu, value) for name, value in kwargs.items()}
    if kwargs.get("device"):
        options["device"] = torch.device("cpu")
    result = operator(*mapped(on_cpu, args), **options)
    if (kwargs.get("device") or DEVICE).type == "cpu":
        return result
    given = {id(on_cpu(each)): each for each in tensors}

    def on_device(values):
        if id(values) not in given or operator.is_view:
            return FakeCudaTensor(values)
        return given[id(values)]  # written in place

    # A view is an inference tensor only if its base is.
    with torch.inference_mode(
        tensors[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()
    ):
        result = mapped(on_device, result)
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


@contextmanager
def fake_cuda():
    """Inside, PyTorch finds one GPU."""
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_capability": (8, 0),
        "get_device_name": "fake",
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        **dict.fromkeys(
            ["_lazy_init", "set_device", "set_rng_state", "manual_seed", "manual_seed_all"]
        ),
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(
                mock.patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer)
            )
        stack.enter_context(
            mock.patch.object(torch.accelerator, "is_available", lambda: False)
        )  # no pinned memory
        stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        # A module's parameters stay the same objects when it moves, as they do between real devices.
        stack.enter_context(
            mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True)
        )
        torch._C._ensureCUDADeviceGuardSet()
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(
            True
        )  # or torch.tensor(..., device="cuda") goes round the dispatcher
        stack.enter_context(Dispatch())
        yield
