"""
Takes a model through AOTInductor for CUDA on a machine with no GPU.

Its tensors are fake, and the device's properties are made up. The passes, the
scheduler and the code generation are real, and Triton compiles the kernels to cubins.
Nothing is linked or run.
"""

import contextlib
import copy
import dataclasses
import re
import types
from unittest import mock

import torch
from torch._dynamo import device_interface
from torch._dynamo.utils import detect_fake_mode
from torch._inductor import scheduler
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen import cpp_wrapper_gpu
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode


CAPABILITY = 80
_PROPERTIES = types.SimpleNamespace(
    name="a GPU of compute capability 8.0",
    gcnArchName="",
    major=8,
    minor=0,
    total_memory=40 * 2**30,
    L2_cache_size=40 * 2**20,
    multi_processor_count=108,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=2**16,
    shared_memory_per_block=48 * 2**10,
    shared_memory_per_block_optin=163 * 2**10,
    shared_memory_per_multiprocessor=164 * 2**10,
)
_SETTINGS = {
    # Tuning would launch kernels, and inlining or folding a constant would read it.
    "triton.autotune_at_compile_time": False,
    "always_keep_tensor_constants": True,
    "joint_graph_constant_folding": False,
}


@contextlib.contextmanager
def _device():
    interface = device_interface.CudaInterface
    answers = {
        "get_device_properties": (
            [torch.cuda, interface, interface.Worker],
            _PROPERTIES,
        ),
        "current_device": ([torch.cuda, interface], 0),
        "get_device_capability": ([torch.cuda], divmod(CAPABILITY, 10)),
        "get_compute_capability": ([interface], CAPABILITY),
        "has_triton": ([scheduler], True),
        "triton_hash_with_backend": ([torch.utils._triton], "no device"),
        "_run_jit_variant_for_autotune": ([GraphLowering], None),
        "generate_aoti_kernel_config_header": ([cpp_wrapper_gpu], ""),
    }
    with contextlib.ExitStack() as patches:
        for name, (owners, answer) in answers.items():
            for owner in owners:
                patches.enter_context(
                    mock.patch.object(owner, name, return_value=answer)
                )
        # Inductor would take constants at the same address for one, and fakes have none.
        patches.enter_context(
            mock.patch("torch._inductor.graph.is_same_tensor", lambda a, b: a is b)
        )
        yield


def _move(module, inputs, mode):
    """Replaces the state of `module` with fakes on the GPU, and returns fake inputs."""

    def fake(tensor):
        with mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda:0")

    for owner in module.modules():
        for state in (owner._parameters, owner._buffers):
            for name, tensor in state.items():
                if isinstance(tensor, torch.nn.Parameter):
                    state[name] = torch.nn.Parameter(fake(tensor), False)
                elif tensor is not None:
                    state[name] = fake(tensor)
    return tuple(map(fake, inputs))


@dataclasses.dataclass
class Generated(BaseException):
    """Raised as well, to leave AOTInductor before it calls the C++ compiler."""

    wrapper: str
    kernels: dict

    def launches(self):
        """Calls of Triton kernels and of ATen's CUDA ops, in one run of the model."""
        body = self.wrapper.rpartition("::run_impl(")[2]
        return len(re.findall(r"\b(?:call_triton_|aoti_torch_cuda_)\w+\(", body))

    def cubins(self):
        import triton

        target = triton.backends.compiler.GPUTarget("cuda", CAPABILITY, 32)
        for source, name in self.kernels.items():
            source = source.replace("triton_helpers.set_driver_to_gpu()", "")
            for placeholder in ("KERNEL_NAME", "DESCRIPTIVE_NAME"):
                source = source.replace(f"Placeholder.{placeholder}", placeholder)
                source = source.replace(placeholder, name)
            with _device():
                tuner = vars(PyCodeCache.load(source))[name]
            fixed = tuner.triton_meta["constants"] | tuner.configs[0].kwargs
            kernel = triton.compiler.ASTSource(
                tuner.fn,
                tuner.triton_meta["signature"],
                {arg: fixed[arg] for arg in tuner.fn.arg_names if arg in fixed},
            )
            yield triton.compile(kernel, target).asm["cubin"]


def generate(model, inputs, settings=None):
    codegen = GraphLowering.codegen_with_cpp_wrapper

    def leave(graph):
        wrapper, _ = codegen(graph)
        raise Generated(wrapper.value, dict(graph.wrapper_code.src_to_kernel))

    model = copy.deepcopy(model)
    inputs = _move(model, inputs, FakeTensorMode(allow_non_fake_inputs=True))
    with torch.no_grad():
        module = torch.export.export(model, inputs).module()
        # Export has made a fake mode of its own, which the weights have to be in.
        mode = detect_fake_mode(
            [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        )
        inputs = _move(module, inputs, mode)
        with (
            _device(),
            mock.patch.object(GraphLowering, "codegen_with_cpp_wrapper", leave),
        ):
            try:
                torch._inductor.aot_compile(
                    module, inputs, options=_SETTINGS | (settings or {})
                )
            except Generated as generated:
                return generated
    raise AssertionError("AOTInductor generated no wrapper")
