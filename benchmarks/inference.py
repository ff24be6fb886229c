"""Inference beside TFLite Micro, with LiteRT's XNNPACK as the ceiling."""

import numpy as np

import omtoolkit as om
from benchmarks.measuring import (
    CORPUS,
    Measured,
    against,
    duration,
    fastest,
    heading,
    isolated,
    noise,
    published,
    require,
)

MODELS = ("ad01_int8", "kws_int8", "resnet8_int8", "vww_int8", "resnet8_fp32")


def _ours(name: str, count: int) -> Measured:
    model = published(name)
    x = noise(model, count)
    return fastest(lambda: om.predict(model, x, runtime="tflite-micro"), 20)


def _tflite_micro(name: str, count: int) -> Measured:
    from tflite_micro import runtime

    peer = runtime.Interpreter.from_file(
        str(CORPUS / "models" / f"{name}.tflite"), arena_size=2**21
    )

    def call(sample: np.ndarray) -> np.ndarray:
        peer.set_input(sample[None], 0)
        peer.invoke()
        return np.array(peer.get_output(0))

    x = noise(published(name), count)
    return fastest(lambda: np.concatenate([call(sample) for sample in x]), max(20 // count, 3))


def _xnnpack(name: str, count: int) -> Measured:
    from ai_edge_litert.interpreter import Interpreter

    peer = Interpreter(str(CORPUS / "models" / f"{name}.tflite"), num_threads=1)
    peer.allocate_tensors()
    source, result = peer.get_input_details()[0]["index"], peer.get_output_details()[0]["index"]

    def call(sample: np.ndarray) -> np.ndarray:
        peer.set_tensor(source, sample[None])
        peer.invoke()
        return peer.get_tensor(result)

    x = noise(published(name), count)
    return fastest(lambda: np.concatenate([call(sample) for sample in x]), 20)


def run() -> None:
    heading("Inference", "omtoolkit", "tflite-micro", "Ratio", "XNNPACK")
    for count, names in ((32, MODELS), (1, MODELS[1:])):
        for name in names:
            ours, peer, ceiling = (
                isolated(side, name, count) for side in (_ours, _tflite_micro, _xnnpack)
            )
            require(np.allclose(ours.result, peer.result, rtol=0, atol=1e-4), name)
            agrees = np.allclose(ceiling.result, peer.result, rtol=0, atol=1e-4)
            note = f"{duration(ceiling.seconds)}{'' if agrees else ', not exact'}"
            against(f"{count} x `{name}`", ours, peer, note)
