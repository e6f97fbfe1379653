"""Training that is spread over ranks ends where one process ends, and so does training that resumes on other ranks."""

import copy
import importlib.util
from pathlib import Path

import pytest
from torch import Tensor, nn

from npu_conformance import Target, features, require_same_values
from npu_conformance.distributed import Rank, Ranks
from npu_suites.helpers.distributed import cards, training  # noqa: F401
from npu_suites.helpers.levels import names, standard

pytestmark = pytest.mark.distributed


def in_one_process(model: nn.Module, steps: Tensor) -> nn.Module:
    trained = copy.deepcopy(model).double()
    training.train(trained, training.optimizer_for(trained), steps.double())
    return trained


def train_spread(rank: Rank, way: str, model: nn.Module, steps: Tensor) -> list[Tensor]:
    spread = training.SPREADS[way](rank, model.to(rank.device))
    # Tensor parallelism divides the weights, and the other ways divide the batch.
    own = steps.flatten(2, 3) if way.startswith("tensor_parallel") else steps[:, :, rank.index]
    training.train(spread, training.optimizer_for(spread), own.contiguous().to(rank.device), "delayed_sync" in way)
    return [training.whole(parameter) for parameter in spread.parameters()]


@pytest.mark.usefixtures("cards")
@pytest.mark.parametrize("way", names(training.SPREADS, smoke=["ddp"]))
def test_two_steps_match_one_process(npu_target: Target, npu_ranks: Ranks, way: str) -> None:
    if way == "fsdp2_of_torch_npu":
        features.require(npu_target, features.PACKAGE)
        if not importlib.util.find_spec("torch_npu.distributed.fsdp"):
            pytest.skip("this torch_npu has no fully_shard of its own")
    if way == "fsdp2_hybrid" and npu_ranks.size % 2:
        pytest.skip("two copies of the model need an even number of cards")
    model, steps = training.network(), training.batches(npu_ranks.size)
    training.require_same_training(npu_ranks(train_spread, way, model, steps), model, in_one_process(model, steps))


def step_with_checkpoint(rank: Rank, model: nn.Module, step: Tensor, folder: Path, saves: bool) -> list[list[Tensor]]:
    """Trains and then saves, or loads and then trains. Returns the parameters of the checkpoint, and the last ones."""
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model = training.fsdp2(rank, model.to(rank.device))
    optimizer = training.optimizer_for(model)
    own = step.flatten(2, 3).chunk(rank.size, 2)[rank.index].contiguous().to(rank.device)
    if saves:
        training.train(model, optimizer, own)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    (checkpoint.save if saves else checkpoint.load)(state, checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])  # type: ignore[arg-type]
    stored = [training.whole(parameter) for parameter in model.parameters()]
    if not saves:
        training.train(model, optimizer, own)
    return [stored, [training.whole(parameter) for parameter in model.parameters()]]


@standard
@pytest.mark.parametrize(
    "loaders", [pytest.param(count, marks=pytest.mark.npu_cards(max(count, 2))) for count in (1, 4)]
)
def test_a_checkpoint_of_two_ranks_loads_on_others(npu_ranks: Ranks, loaders: int, tmp_path: Path) -> None:
    """The weights come back bit for bit. The next step shows that the optimizer's momentum came back too."""
    model, steps = training.network(), training.batches(4)
    saved = npu_ranks.using(size=2)(step_with_checkpoint, model, steps[:1], tmp_path, saves=True)[0][0]
    resumed = npu_ranks.using(size=loaders)(step_with_checkpoint, training.network(), steps[1:], tmp_path, saves=False)
    for index, (loaded, _) in enumerate(resumed):
        for (name, _), found, wanted in zip(model.named_parameters(), loaded, saved, strict=True):
            require_same_values(found, wanted, f"{name} on rank {index}")
    training.require_same_training([last for _, last in resumed], model, in_one_process(model, steps))
