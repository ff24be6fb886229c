"""Train and quantize the bundled int8 model: `python -m scripts.make_int8_example`."""

import warnings
from dataclasses import replace

import numpy as np

import omtoolkit as om
from omtoolkit.examples import WATCH_FOLDER
from omtoolkit.runtime import quant
from omtoolkit.runtime.builder import quantization
from omtoolkit.runtime.model import Array, Model, Quantization, Tensor
from omtoolkit.runtime.ops.base.linear import Linear
from omtoolkit.runtime.ops.pool import Pool
from omtoolkit.runtime.program import compile_model
from scripts.networks import Network


def untrained() -> Model:
    network = Network(50, 6, 1).conv(12, (3, 3), "SAME").pool(2, 1)
    shortcut = network.tip
    network.depthwise((3, 3)).conv(12, (1, 1), activation="NONE").add(shortcut)
    return network.conv(24, (3, 6)).pool(23, 1, "AVERAGE_POOL_2D").classify(7)


def stored_as(tensor: Tensor, type_name: str, scales: Quantization | None) -> Tensor:
    stored = replace(tensor, type_name=type_name, quantization=scales)
    if tensor.data is None:
        return stored
    return replace(stored, buffer=quant.quantize(tensor.data, stored).tobytes())


def quantized(model: Model, calibration: Array) -> Model:
    """Activations cover the range that they reach. Weights are symmetric."""
    run = om.Interpreter(model, calibration)
    run.run()

    def calibrated(tensor: Tensor) -> Tensor:
        values = run.tensor(tensor.index)
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = (high - low) / 255
        return stored_as(tensor, "int8", quantization(scale, round(-128 - low / scale)))

    changed = {index: calibrated(model.tensors[index]) for index in model.inputs}
    for kernel in compile_model(model).kernels:
        source, output = changed[kernel.node.input().index], kernel.node.output
        if kernel.gives_probabilities:
            changed[output.index] = stored_as(output, "int8", quantization(1 / 256, -128))
        elif kernel.only_reshapes or isinstance(kernel, Pool):
            changed[output.index] = stored_as(output, "int8", source.quantization)
        else:
            changed[output.index] = calibrated(output)
        if isinstance(kernel, Linear) and kernel.bias:
            rows = np.moveaxis(np.abs(kernel.node.constant(1)), kernel.channel_axis, 0)
            # onert-micro takes one scale for a dense layer.
            scales = rows.reshape(len(rows) if rows.ndim == 4 else 1, -1).max(axis=1) / 127
            per_weight = quantization(scales, 0, kernel.channel_axis)
            changed[kernel.weights.index] = stored_as(kernel.weights, "int8", per_weight)
            per_sum = quantization(scales * source.scale)
            changed[kernel.bias.index] = stored_as(kernel.bias, "int32", per_sum)
    return model.with_tensors(changed)


def main() -> None:
    _, train, (x, y) = om.examples.watch()
    config = om.TrainConfig(learning_rate=0.004, batch_size=32, epochs=30, shuffle=True)
    with warnings.catch_warnings(action="ignore", category=om.DeviceWarning):
        trained = om.train(untrained(), train, om.TrainPlan.last(0), config).model
    model = quantized(trained, train[0])
    om.save(model, WATCH_FOLDER / "residual_int8.circle")
    for name, output in (
        ("float", om.predict(trained, x)),
        ("int8", om.predict(model, om.quantize_input(model, x))),
    ):
        print(f"{name} test accuracy: {np.mean(output.argmax(axis=1) == y.argmax(axis=1)):.1%}")


if __name__ == "__main__":
    main()
