"""Runs in the guest, in place of NVIDIA's device plugin, and speaks the kubelet's gRPC protocol v1beta1.

Like NVIDIA's, it exits if the driver does not answer, keeps the driver open, and registers again with a new kubelet."""
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Iterator

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"
ENDPOINT = "nvidia-gpu.sock"
GPUS = 8


def field(number: int, value: bytes) -> bytes:
    """Protobuf's encoding of a string or a message of less than 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def list_and_watch(request: bytes, context: Any) -> Iterator[bytes]:
    yield b"".join(field(1, field(1, b"GPU-%d" % i) + field(2, b"Healthy")) for i in range(GPUS))
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait()


def allocate(request: bytes, context: Any) -> bytes:
    """The kubelet asks for one container at a time."""
    return field(1, field(1, field(1, b"NVIDIA_VISIBLE_DEVICES") + field(2, b"all")))


def serve() -> Any:
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    })])
    with suppress(FileNotFoundError):
        os.unlink(f"{FOLDER}/{ENDPOINT}")
    server.add_insecure_port(f"unix://{FOLDER}/{ENDPOINT}")
    server.start()
    return server


def register() -> None:
    request = field(1, b"v1beta1") + field(2, ENDPOINT.encode()) + field(3, b"nvidia.com/gpu")
    with grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock") as channel:
        channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=120, wait_for_ready=True)


def main() -> None:
    subprocess.run(["nvidia-smi"], check=True)
    with open("/dev/nvidiactl"):
        while True:
            server = serve()
            register()
            # A kubelet that starts removes the sockets in its folder.
            while os.path.exists(f"{FOLDER}/{ENDPOINT}"):
                time.sleep(1)
            server.stop(0).wait()


if __name__ == "__main__":
    main()
