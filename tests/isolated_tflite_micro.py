"""TFLite Micro in a process of its own, for models on which it may abort or corrupt memory."""

import multiprocessing
import resource

import numpy as np


def isolated_outputs(content, inputs, output_count):
    """The outputs for a TFLite file's bytes, or None if the runtime refuses it or dies."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy", "pytest", "tflite_micro"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(content, inputs, output_count, sender))
    with receiver:
        with sender:
            process.start()
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            assert process.exitcode < 0, "the failure is not the runtime's"
            return None
        finally:
            process.join()


def _run(content, inputs, output_count, sender):
    from tflite_micro import runtime

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    calls = []
    try:
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**24)
        for sample in zip(*inputs, strict=True):
            for position, values in enumerate(sample):
                interpreter.set_input(np.array(values), position)
            interpreter.invoke()
            calls.append([np.array(interpreter.get_output(n)) for n in range(output_count)])
    except RuntimeError:
        sender.send(None)
    else:
        sender.send([np.stack(outputs) for outputs in zip(*calls, strict=True)])
