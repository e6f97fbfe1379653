import torch
import torch.distributed as dist
from torch.testing._internal.common_distributed import (
    MultiProcessTestCase,
    requires_nccl,
    requires_nccl_version,
    skip_if_lt_x_gpu,
)


class TestRanks(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    @requires_nccl()
    @skip_if_lt_x_gpu(2)
    def test_sum_over_nccl(self):
        torch.cuda.set_device(self.rank)
        dist.init_process_group("nccl", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
        total = torch.tensor([self.rank + 1.0]).cuda()
        dist.all_reduce(total)
        self.assertEqual((total.item(), total.device.index, dist.get_backend()), (3.0, self.rank, dist.Backend.NCCL))

    @skip_if_lt_x_gpu(8)
    def test_too_many_cards(self):
        self.fail("the machine is smaller")

    @requires_nccl_version((2, 10), "a feature of NCCL itself")
    def test_a_release_of_nccl(self):
        self.fail("there is no NCCL")
