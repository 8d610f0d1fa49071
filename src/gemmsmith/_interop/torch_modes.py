"""Whether something is watching PyTorch's operators in this thread. PyTorch has been imported."""

import sys


def is_observed() -> bool:
    """Whether a mode or a tracer expects all work on tensors to pass through the dispatcher."""
    torch = sys.modules["torch"]
    core = torch._C
    if core._len_torch_dispatch_stack() or core._get_tracing_state():
        return True
    if not core._is_torch_function_mode_enabled():
        return False
    # A default device is a mode too, but it only fills in an argument of the factories.
    from torch.utils._device import DeviceContext

    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode) is not DeviceContext for mode in modes)


def is_traced() -> bool:
    """Whether the operators are going into a graph, to be replayed on other values."""
    if not is_observed():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return bool(sys.modules["torch"]._C._get_tracing_state()) or get_proxy_mode() is not None
