import pytest
import torch
from torch import nn

from fednews.server.config.settings import Settings
from fednews.server.training.optimisers import Optimisers

ADAM = ["step", "exp_avg", "exp_avg_sq"]
DAMPING = {"optimiser.damping"}


def small_recommender():
    """It has a user model, a news head and an encoder layer, with one weight each."""
    torch.manual_seed(0)
    news = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in ("head", "upper")})
    return nn.ModuleDict({"user": nn.Linear(2, 3, bias=False), "news": news})


def step(recommender, optimisers, share):
    for weight in recommender.parameters():
        weight.grad = weight.detach().sin()
    optimisers.step(share)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"optimiser": "adam"}, ADAM),
        ({"momentum": 0.5}, ["momentum_buffer"]),
        ({"momentum": 0}, []),
    ],
)
def test_state_has_the_released_names_and_resumes_exactly(options, names):
    whole, resumed = small_recommender(), small_recommender()
    first, second = (Optimisers(each, Settings(**options), 0.1) for each in (whole, resumed))
    step(whole, first, 0.75)
    own = {f"optimiser.0.{place}.{name}" for place in (0, 1) for name in names}
    assert first.state().keys() == own | {f"optimiser.1.0.{name}" for name in ADAM} | DAMPING

    second.restore(resumed, whole.state_dict() | first.state())
    for share in (0.5, 0.25):
        step(whole, first, share)
        step(resumed, second, share)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_each_step_takes_its_share_of_the_full_learning_rate():
    recommender = small_recommender()
    optimisers = Optimisers(recommender, Settings(momentum=0), 0.1)
    for share in (0.5, 0.25):
        before = recommender.user.weight.detach().clone()
        step(recommender, optimisers, share)
        torch.testing.assert_close(recommender.user.weight, before - share * 0.1 * before.sin())


def test_a_thin_rounds_noise_stays_damped_in_later_rounds_and_after_a_restart():
    recommender = small_recommender()
    weight = recommender.user.weight
    start = weight.detach().clone()
    tensors = {}
    for gradient, damping in [(1000.0, 1000.0), (2.0, 1.0)]:
        optimisers = Optimisers(recommender, Settings(momentum=0.5), 0.1)
        optimisers.restore(recommender, recommender.state_dict() | tensors)
        weight.grad = torch.full_like(weight, gradient)
        optimisers.step(1, damping)
        tensors = optimisers.state()
    torch.testing.assert_close(weight, start - 0.1 * 1 - 0.1 * (0.5 * 1 + 2))


def test_the_state_of_another_kind_of_optimiser_is_passed_over():
    recommender = small_recommender()
    momentum = Optimisers(recommender, Settings(), 0.1)
    step(recommender, momentum, 1)
    adam = Optimisers(recommender, Settings(optimiser="adam"), 0.1)
    adam.restore(recommender, recommender.state_dict() | momentum.state())
    step(recommender, adam, 1)
    assert adam.state()["optimiser.0.0.step"] == 1
