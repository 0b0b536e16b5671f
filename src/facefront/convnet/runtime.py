"""Running a list of layers in ONNX Runtime, from any thread or forked process."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakSet

import onnxruntime

from facefront.base.arrays import Float32Array, UInt8Array
from facefront.convnet.model import Layer, Weights
from facefront.convnet.onnx_layers import build_runtime_model

_LOG_ERRORS_ONLY = 3

_SESSIONS = WeakSet[onnxruntime.InferenceSession]()


def _leak_inherited_sessions() -> None:
    """Keep a forked child from ever destroying the ONNX Runtime sessions of its parent.

    A session's destructor joins its threads, which the child does not have, so it would hang.
    """
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


class ForwardPass:
    """The forward pass of `layers`, in int8 given `activation_ranges`. Threads may share it."""

    def __init__(self, layers: Sequence[Layer], activation_ranges: Sequence[Weights]) -> None:
        """Keep the layers. A session is created when it is first needed."""
        self._layers, self._activation_ranges = layers, activation_ranges
        self._sessions: dict[tuple[int, bool, int], onnxruntime.InferenceSession] = {}

    def __call__(self, images: UInt8Array, *, threads: int, is_bgr: bool) -> Float32Array:
        """Run contiguous (n, height, width, 3) images, and return (n, cells, channels) outputs.

        The cells run row by row through the grid of each head in turn.
        """
        session = self._get_session(threads, is_bgr)
        (outputs,) = session.run(None, {"images": images.reshape(*images.shape[:2], -1)})
        return outputs  # type: ignore[no-any-return]

    def _get_session(self, threads: int, is_bgr: bool) -> onnxruntime.InferenceSession:
        """Return this process's ONNX Runtime session for these settings, creating it if needed."""
        key = (threads, is_bgr, os.getpid())  # a session's threads do not survive a fork
        if key not in self._sessions:
            stem, *others = self._layers
            stem = replace(stem, weights=stem.weights[:, ::-1]) if is_bgr else stem
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_mem_pattern = False  # it would be planned anew for each image size
            options.log_severity_level = _LOG_ERRORS_ONLY
            options.add_session_config_entry("session.force_spinning_stop", "1")
            model = build_runtime_model([stem, *others], self._activation_ranges)
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            _SESSIONS.add(session)
            self._sessions[key] = session
        return self._sessions[key]
