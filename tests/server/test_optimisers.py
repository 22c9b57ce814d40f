import pytest
import torch

from fednews.server.training.optimisers import Descent


@pytest.mark.parametrize("momentum", [None, 0.0, 0.5])
def test_steps_and_state_equal_those_of_torchs_classes(momentum):
    """Earlier checkpoints and server states hold what those classes kept."""
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(3, 2)) for _ in range(2)]
    theirs = [torch.nn.Parameter(weight.detach().clone()) for weight in ours]
    descent = Descent(ours, 0.1, momentum)
    peer = torch.optim.Adam(theirs) if momentum is None else torch.optim.SGD(theirs, 1, momentum)
    for share in (1, 0.5, 0.25):
        for place in (0, 1) if share < 1 else (1,):  # a weight may have no gradient
            ours[place].grad = torch.randn(3, 2)
            theirs[place].grad = ours[place].grad.clone()
        peer.param_groups[0]["lr"] = 0.1 * share
        descent.step(share)
        peer.step()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(descent.memory, peer.state_dict()["state"])
