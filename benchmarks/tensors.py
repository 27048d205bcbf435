"""APS on PyTorch tensors beside TorchCP, on the GPU if there is one. Needs torch and torchcp."""

import torch
from harness import HEADER, Race, run
from torchcp.classification.score import APS
from torchcp.utils.common import calculate_conformal_value

import coverset as cs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def finished(mask):
    """A GPU runs ahead of the clock, so wait for it."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return mask


def race(n, classes, sharpness):
    torch.manual_seed(0)
    proba = (sharpness * torch.randn(2 * n, classes, device=DEVICE)).softmax(1)
    y = torch.multinomial(proba, 1)[:, 0]

    def ours():
        return finished(cs.calibrate_sets(y[:n], proba[:n], score="aps").predict(proba[n:]).mask)

    def peer():
        # Its scores alone: its predictor would add a slow step, from a mask to lists.
        score = APS(score_type="identity")
        threshold = calculate_conformal_value(score(proba[:n], y[:n]), 0.1)
        return finished(score(proba[n:]) <= threshold)

    def agree(*masks):
        covered = [mask.gather(1, y[n:, None]).float().mean().item() for mask in masks]
        sizes = [mask.sum(1).float().mean().item() for mask in masks]
        assert abs(covered[0] - covered[1]) < 0.02
        assert abs(sizes[0] / sizes[1] - 1) < 0.1

    work = f"APS on {DEVICE}, {classes:,} classes, n = m = {n:,}, logit spread {sharpness}"
    return Race(work, ours, "TorchCP", peer, agree, 2)


if __name__ == "__main__":
    rows = 50_000 if DEVICE == "cuda" else 10_000
    print(HEADER)
    for shape in ((rows, 1000, 3), (rows, 1000, 1), (10 * rows, 1000, 3), (10 * rows, 10, 3)):
        print(run(race(*shape)), flush=True)
