import torch


def ones_on_cuda():
    return torch.ones(2).cuda()
