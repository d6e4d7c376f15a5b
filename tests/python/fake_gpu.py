"""CPU tensors that claim to be on a GPU, and the fake driver's record of what was launched on them."""

import ctypes
import functools
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_uint32, c_uint64, c_void_p, py_object

import torch

KIND_CUDA = 2
NAME = b"dlpack_exchange_api"


class DLTensor(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32)]


View = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(DLTensor))
CurrentStream = ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))


class ExchangeApi(ctypes.Structure):
    _fields_ = [("version", c_uint32 * 2), ("unused", c_void_p * 4), ("view", View), ("current_stream", CurrentStream)]


capsule_pointer = ctypes.PYFUNCTYPE(POINTER(ExchangeApi), py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
torch_api = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, NAME).contents


def stream_of(device):
    return 0x5000 + device


@View
def view(tensor, result):
    status = torch_api.view(tensor, result)
    result.contents.device_type, result.contents.device_id = KIND_CUDA, tensor.ordinal
    return status


@CurrentStream
def current_stream(_, device, result):
    result[0] = stream_of(device)
    return 0


api = ExchangeApi((1, 3), view=view, current_stream=current_stream)


class OnGpu0(torch.Tensor):
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(api), NAME, None)
    ordinal = 0


class OnGpu1(OnGpu0):
    ordinal = 1


def empty(*shape, dtype=torch.float32, on=OnGpu0):
    return torch.zeros(shape, dtype=dtype).as_subclass(on)


def aligned(*shape, dtype=torch.uint8, on=OnGpu0):
    """Aligned as PyTorch aligns a GPU's memory."""
    size = torch.Size(shape).numel() * dtype.itemsize
    memory = torch.zeros(size + 512, dtype=torch.uint8)
    return memory[-memory.data_ptr() % 512 :][:size].view(dtype).view(shape).as_subclass(on)


def operands(m=256, n=256, k=384, groups=3, on=OnGpu0):
    return {
        "a": empty(m, k, dtype=torch.float8_e4m3fn, on=on),
        "b": empty(groups, n, k, dtype=torch.float8_e4m3fn, on=on),
        "a_scale": empty(m, -(-k // 128), on=on),
        "b_scale": empty(groups, -(-n // 128), -(-k // 128), on=on),
        "m_indices": empty(m, dtype=torch.int32, on=on),
        "out": empty(m, n, dtype=torch.bfloat16, on=on),
    }


class FakeMap(ctypes.Structure):
    _fields_ = [("base", c_void_p), ("sizes", c_uint64 * 3), ("strides", c_uint64 * 2), ("rest", c_uint64 * 10)]


class ScaleArray(ctypes.Structure):
    _fields_ = [
        ("words", c_void_p),
        ("expert_stride", ctypes.c_int64),
        ("row_stride", c_uint32),
        ("word_stride", c_uint32),
    ]


class GemmParams(ctypes.Structure):
    _fields_ = [
        *((name, FakeMap) for name in ("a", "b", "third")),
        *((name, c_void_p) for name in ("labels", "status", "out")),
        ("out_row_bytes", c_uint64),
        *((name, ScaleArray) for name in ("a_scales", "b_scales", "out_scales")),
        *(
            (name, c_uint32)
            for name in ("m", "n", "k_blocks", "groups", "alignment", "layout", "label_count", "packed")
        ),
    ]


class Launch(ctypes.Structure):
    _fields_ = [
        ("device", c_int),
        ("compiled_for", c_int),
        ("kernel", c_char_p),
        *((name, c_uint32) for name in ("blocks", "threads", "cluster")),
        ("pdl", c_bool),
        ("stream", c_void_p),
        ("more_blocks", c_uint32 * 2),
        ("gemm", GemmParams),
        ("other_params", ctypes.c_char * (1024 - ctypes.sizeof(GemmParams))),
        ("invalid", POINTER(c_uint64)),
        ("release_early", c_bool),
    ]


class FakeDriver:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.library.fake_last_launch.restype = POINTER(Launch)
        self.library.fake_keep_params(ctypes.c_size_t(ctypes.sizeof(GemmParams)))
        self.library.fake_add_gpu()

    @staticmethod
    @functools.cache
    def open(path):
        return FakeDriver(path)

    @property
    def launches(self):
        return self.library.fake_launch_count()

    @property
    def last(self):
        return Launch.from_buffer_copy(self.library.fake_last_launch().contents)
