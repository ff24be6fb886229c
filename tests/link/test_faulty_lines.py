"""Noise, lost bytes, silence and the wrong firmware, against `net_link.c` under the sanitizers."""

import itertools
import os
import random
import select
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.link import session
from omtoolkit.link.connecting import device_on
from omtoolkit.link.frames import Frame, FrameReader
from omtoolkit.targets.c.link_protocol import Area, Command, Status
from scripts.networks import Network
from tests.link.conftest import CONFIG, PLAN, plugged_in, terminal
from tests.support import program_named
from tests.targets.c.sanitized import SANITIZED, STRICT, run

SESSION = 0x7E7D0001  # It has both bytes that need escaping.


def built(folder, *flags):
    units = [*folder.glob("net*.c"), Path(__file__).with_name("serving.c")]
    flags = (*STRICT, *SANITIZED, *flags, f"-I{folder}")
    run(program_named("cc"), *flags, *units, "-lm", "-o", folder / "firmware")
    return folder


@pytest.fixture(scope="module")
def training(small, tmp_path_factory):
    om.export(small[0], folder := tmp_path_factory.mktemp("training"), PLAN, CONFIG, target="c")
    return built(folder)


@pytest.fixture(scope="module")
def learning(small, tmp_path_factory):
    learner = om.Learner(small[0], method=om.Replay(PLAN))
    om.export(learner, folder := tmp_path_factory.mktemp("learning"))
    return built(folder, "-DNET_TRACE")


def replies(folder, stream):
    return [*FrameReader().take(run(folder / "firmware", input=stream))]


def damaged(rng, message):
    cut, other = sorted(rng.sample(range(2, len(message) - 2), 2))
    return rng.choice(
        [
            message[:cut],
            message[cut:],
            message[:cut] + message[other:],
            message[:cut] + bytes([message[cut] ^ 1 << rng.randrange(8)]) + message[cut + 1 :],
            message[:cut] + rng.randbytes(rng.choice([2, 9, 300, 2000])) + message[cut:],
            message[:cut] + b"\x7d",
        ]
    )


def test_a_frame_is_as_the_manual_says(training):
    content = struct.pack("<IBBBII", 1, 9, 1, 0, 0, 0)
    reply = struct.pack("<IBBBII", 1, 9, 128, 0, 1, 0)
    request, expected = (
        b"~" + c + struct.pack("<I", zlib.crc32(c)) + b"~" for c in (content, reply)
    )
    assert run(training / "firmware", input=request) == expected


@pytest.mark.parametrize("firmware", ["training", "learning"])
def test_damaged_and_truncated_messages_get_no_reply_and_change_nothing(firmware, request):
    rng, folder = random.Random(0), request.getfixturevalue(firmware)
    stream = Frame(SESSION, 0, Command.HELLO).on_line()
    for number in range(1, 1500):
        command = rng.choice([Command.WRITE, Command.TRAIN, Command.LEARN])
        harmful = Frame(SESSION, 255, command, Area.SAVED, data=rng.randbytes(rng.randrange(257)))
        stream += damaged(rng, harmful.on_line())
        stream += Frame(SESSION, number % 255, Command.SEAL).on_line()
    _, *seals = replies(folder, stream)
    assert [seal.sequence for seal in seals] == [number % 255 for number in range(1, 1500)]
    assert len({(seal.code, seal.first) for seal in seals}) == 1 and seals[0].code == Status.DONE


@pytest.mark.parametrize("firmware", ["training", "learning"])
def test_whole_messages_with_any_numbers_stay_within_bounds(firmware, request):
    rng, folder = random.Random(1), request.getfixturevalue(firmware)
    edges = [0, 1, 2, 3, 47, 48, 255, 256, 257, 2**16, 2**31 - 1, 2**31, 2**32 - 256, 2**32 - 1]
    commands = [*range(20), *[Command.READ, Command.WRITE] * 10, 127, 255]
    frames = [Frame(SESSION, 0, Command.HELLO)]
    for number in range(1, 4000):
        data = rng.randbytes(rng.choice([0, 1, 4, 48, 255, 256, 257]))
        numbers = (rng.choice(edges) if rng.random() < 0.7 else rng.randrange(3000) for _ in "ab")
        frames.append(
            Frame(SESSION, number % 256, rng.choice(commands), rng.randrange(13), *numbers, data)
        )
    # The first may only end a stepped run.
    frames += [Frame(SESSION + 1, number, Command.HELLO) for number in range(2)]
    frames.append(Frame(SESSION + 1, 2, Command.SELFTEST))
    found = replies(folder, b"".join(frame.on_line() for frame in frames))
    assert {Status.DONE, Status.REFUSED} <= {reply.code for reply in found} and len(found) > 2500
    assert found[-1][:5] == (SESSION + 1, 2, Status.DONE, 0, 0)


class NoisyLine:
    """It damages a third of the messages each way. Time passes only while nothing is due."""

    name, seconds_per_byte = "a noisy line", 0

    def __init__(self, folder):
        self.rng, self.folder, self.seconds, self.faults, self.due = (
            random.Random(2),
            folder,
            0,
            0,
            b"",
        )
        self.start()

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = subprocess.Popen(self.folder / "firmware", **pipes)

    def is_faulty(self):
        self.faults += (is_faulty := self.rng.random() < 0.33)
        return is_faulty

    def write(self, content):
        if self.is_faulty():
            self.process.stdin.write(damaged(self.rng, content))
            return
        self.process.stdin.write(content)
        reply = b""
        while reply.count(b"~") < 2:
            assert select.select([self.process.stdout], [], [], 120)[0]
            reply += os.read(self.process.stdout.fileno(), 4096) or pytest.fail("it crashed")
        self.due += damaged(self.rng, reply) if self.is_faulty() else b"a log line\n" + reply

    def read(self):
        due, self.due = self.due, b""
        self.seconds += 0.05
        return due

    def close(self):
        self.process.communicate()


def test_over_a_noisy_line_each_request_is_carried_out_once(small, training, monkeypatch):
    (model, (x, y)), line = small, NoisyLine(training)
    monkeypatch.setattr(session, "monotonic", lambda: line.seconds)
    with plugged_in(training) as port, om.connect(port, model, timeout=120) as device:
        device.train((x, y))
        expected = device.saved()
    with device_on(line, model, om.Board(), 60, "measured") as device:
        fresh = device.saved()
        device.train((x, y))
        assert device.saved() == expected != fresh and line.faults > 50
        line.close(), line.start()
        with pytest.raises(om.ToolkitError, match="the board restarted"):
            device.predict(x)
        assert device.saved() == fresh


def test_what_the_firmware_lacks_is_named(small, training):
    model, (x, _) = small
    with plugged_in(training) as port, om.connect(port, model, timeout=120) as device:
        lacking = {
            "NET_TRACE": lambda: device.trace(x),
            "no clock": device.time,
            "no flash": device.store,
            "no restart": device.restart,
        }
        for problem, call in lacking.items():
            with pytest.raises(om.ToolkitError, match=problem):
                call()
        np.testing.assert_allclose(device.predict(x), om.predict(model, x), atol=1e-5)


def test_other_firmware_is_refused(small, training, learning):
    model, data = small
    others = [
        (training, Network(6, 1, 2).classify(3), "another model"),
        (training, om.train(model, data, PLAN, CONFIG, target="c").model, "other weights"),
        (training, om.Learner(model), "without a learner"),
        (learning, model, "runs a learner"),
        (learning, om.Learner(model), "another learner"),
    ]
    for folder, subject, problem in others:
        with plugged_in(folder) as port, pytest.raises(om.ToolkitError, match=problem):
            om.connect(port, subject, timeout=120)


def test_a_silent_board_and_an_echo_give_an_error(small, monkeypatch):
    monkeypatch.setattr(session, "monotonic", itertools.count(step=0.1).__next__)
    with (
        terminal() as (_, port),
        pytest.raises(om.ToolkitError, match=r"no answer within 1 s\. Check"),
    ):
        om.connect(port, small[0], timeout=1)
    with pytest.raises(om.ToolkitError, match=r"bytes? came\. Check that baudrate"):
        om.connect("loop://", small[0], timeout=1)


def test_an_unplugged_board_gives_an_error(small, training, tmp_path):
    with plugged_in(training) as port:
        device = om.connect(port, small[0], timeout=120)
    with pytest.raises(om.ToolkitError, match="unplugged"):
        device.selftest()
    with pytest.raises(om.ToolkitError, match="cannot open"):
        om.connect(tmp_path / "ttyACM0", small[0])
