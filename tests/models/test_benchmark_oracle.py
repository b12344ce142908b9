from pathlib import Path

import pytest
import torch


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")


def test_the_oracle_grades_by_round_and_holds_the_budget(benchmarks):
    from arena import Case
    from peers.oracle import BudgetSpentError, Oracle

    def brighter_than_half(images):
        return (images.mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([0, 1])

    grey = torch.ones(1, 1, 2, 2)
    oracle = Oracle(Case("grey", brighter_than_half, 0.4 * grey, torch.tensor([0])), rounds=4)
    for level in (0.5, 0.7, 0.9, 0.6):
        oracle(torch.tensor([0]), level * grey)
    assert oracle.score_by_round == pytest.approx([1, 0.3, 0.3, 0.2])
    with pytest.raises(BudgetSpentError):
        oracle(torch.tensor([0]), grey)
