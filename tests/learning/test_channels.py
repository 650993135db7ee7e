"""`learn` on compressed and late messages."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from gridest.cli.learn import learn as command
from gridest.core import Channel, RandomK, TopK
from gridest.core.errors import InputError
from gridest.learning.neural import learn

pytest.importorskip("torch")
SMALL = {"nodes": 3, "rounds": 1, "local_steps": 1}


def test_the_command_sends_what_python_does():
    words = "digits --nodes 3 --rounds 4 --compress top:0.05 --bits 4 --lag 1 --speed 0.8 --json"
    done = CliRunner().invoke(command, words.split(), catch_exceptions=False)
    channel = Channel(compression=TopK(0.05, bits=4), lag=1, speed=0.8)
    result = learn("digits", nodes=3, rounds=4, channel=channel)
    assert json.loads(done.stdout)["bytes_sent"] == result.bytes_by_round[-1] > 0


def test_a_checkpoint_belongs_to_its_channel(tmp_path):
    path = tmp_path / "run.npz"
    learn("digits", checkpoint=path, channel=Channel(compression=TopK(5)), **SMALL)
    others = [Channel(compression=other) for other in (RandomK(5), TopK(6), None)]
    for channel in [*others, Channel(compression=TopK(5), lag=1)]:
        with pytest.raises(InputError, match="different channel"):
            learn("digits", checkpoint=path, channel=channel, **SMALL)


def test_an_older_channel_is_described_as_in_the_first_checkpoints(tmp_path):
    learn("digits", checkpoint=tmp_path / "run.npz", channel=Channel(bits=8), **SMALL)
    with np.load(tmp_path / "run.npz") as file:
        described = json.loads(file["identity"].item())["channel"]
    zeros = ("link_failure", "loss", "gossip", "retry", "noise", "quantization", "delay")
    assert described == dict.fromkeys(zeros, 0) | {"bits": 8}


def test_a_gain_is_not_gossiped_over_compressed_links():
    with pytest.raises(InputError, match="spoil the gain"):
        learn("digits", gain="gossip", channel=Channel(compression=TopK(5)), **SMALL)
