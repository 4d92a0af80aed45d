"""What a GPU would object to, found without one: a tensor made on the default device, or read without `.cpu()`."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from benchmarks.problems import make
from benchmarks.samplers import draw
from evidencesens.estimator import neural_training, running, search, targets
from evidencesens.estimator.harmonic_mean import assess


class AsOnGpu(TorchFunctionMode):
    """numpy may read only a tensor that `.cpu()` has returned."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.numpy, torch.Tensor.__array__) and not hasattr(args[0], "is_on_host"):
            raise TypeError("a tensor was read without .cpu()")
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.cpu:
            result = result.clone()
            result.is_on_host = True
        return result


@pytest.fixture(scope="module")
def points():
    return draw(make("short_lensing_15"), size=1600).rows()


@pytest.mark.parametrize("kind", ["single", "sparse", "rotated", "stretched", "ridges", "mixture", "neural"])
def test_every_target_keeps_to_the_device_that_it_is_given(monkeypatch, points, kind):
    monkeypatch.setattr(neural_training, "STEPS", 40)
    monkeypatch.setattr(targets, "MIN_GROUP_GAIN", -1.0)
    found = search._TargetSearch(points, 0)

    def log_z():
        with running.running_on("cpu"):
            hardware, samples = (
                running.Hardware(torch.device("cpu")),
                lambda n: found._samples_of_folds(None, n),
            )
            found._rng = np.random.default_rng(0)
            single = targets.TargetBuilder(points, samples, hardware).single()
            target = targets.TargetBuilder(points, samples, hardware, earlier=single.mixtures).of_kind(kind)
            return assess(found.scored, found.scored.log_posterior, target, [], found._rng).log_z.value

    # Tensors on two devices cannot be combined, and those on "meta" hold no values.
    with torch.device("meta"), AsOnGpu():
        on_second_device = log_z()
    assert on_second_device == pytest.approx(log_z(), abs=1e-9)


def test_both_faults_would_be_seen():
    given = torch.ones(2, device="cpu")
    with torch.device("meta"), AsOnGpu():
        with pytest.raises(RuntimeError):
            given * torch.ones(2)
        with pytest.raises(TypeError, match="without"):
            given.numpy()
