import torch
from torch.testing._internal.common_utils import GRAPH_EXECUTOR, ProfilingMode
from torch.testing._internal.jit_utils import JitTestCase


class TestScript(JitTestCase):
    def test_graph_executor(self):
        self.assertEqual(GRAPH_EXECUTOR, ProfilingMode.PROFILING)

    def test_device_in_a_script(self):
        def move(x):
            moved = x.cuda() + torch.ones(2, device="cuda")
            return moved, moved.is_cuda, x.is_cuda

        scripted = self.checkScript(move, (torch.ones(2),))
        self.assertIsInstance(scripted, torch.jit.ScriptFunction)
        moved, *on_cuda = scripted(torch.ones(2))
        self.assertEqual((moved.device.type, on_cuda), ("npu", [True, False]))

    def test_queries_in_a_script(self):
        @torch.jit.script
        def ask():
            if (
                torch.cuda.is_available()
                and torch.cuda.device_count() > 0
                and torch.cuda.get_device_capability()[0] > 6
            ):
                torch.cuda.synchronize()
                return torch.ones(1, device=torch.device("cuda:" + str(torch.cuda.current_device())))
            return torch.ones(1)

        self.assertIsInstance(ask, torch.jit.ScriptFunction)
        self.assertEqual(str(ask().device), "npu:0")
