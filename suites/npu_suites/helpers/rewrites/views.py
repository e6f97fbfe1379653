"""Rewrites that remove a copy, a view or a concatenation."""

from npu_suites.helpers.rewrites.rewrite import Rewrite

REWRITES = [
    Rewrite(
        "slice_of_pad",
        "p = F.pad(x, (0, 2)); p[:, :1]",
        """
        F.pad(x, (0, 2))[:, {1:4|:6|:7|5:|-3:-1|:-2|-8:3|4:2|:4:2|0|-1|7}] + 1
        F.pad(x, (0, 2))[{None, :3|..., :3|:3|:3, None|j, :3}] + 1
        F.pad(t, {(0, 0, 0, 2)|(1, 2)|(0, -2)|(0, 1, 0, 1)|(0, 0)})[:, :3, :3] + 1
        F.pad(t, (0, 2), {value=3.0|mode="replicate"|mode="circular"})[:, :, :4] + 1
        F.pad(x, pad=(0, 2))[:, :3] + 1
        p = F.pad(x, (0, 2)); p[:, :3] + p[:, {3:6|4:7}]
        """,
    ),
    Rewrite(
        "slices_of_cat",
        "a = torch.cat([x, y], dim=1); torch.cat([a[:, 0:1], a[:, 1:2 * x.shape[1]]], dim=1)",
        """
        a = torch.cat([x, y], dim=1); torch.cat([a[:, {0:6|6:12|0:5}], a[:, {6:12|0:6|6:}]], dim=1) + 1
        a = torch.cat([x, y], {1|dim=-1|0|dim=0}); torch.cat([a[:, 0:2], a[:, 2:a.shape[1]]], {1|dim=-1}) + 1
        a = torch.concat([t, u], dim=2); torch.concat([a[:, :, 0:6], a[:, :, 6:12]], dim={2|1|-2}) + 1
        a = torch.cat([x, y], dim=1); torch.cat([a[:, 0:6, None], a[:, 6:12, None]], dim=1) + 1
        a = torch.cat([t, u], dim=1); torch.cat([a[:, 0:6, {:|j}], a[:, 6:12, {:|j}]], dim=1) + 1
        a = torch.cat([x, y], dim=1); f = a[:, 0:6]; torch.cat([f, a[:, 6:12]], dim=1) + 1, f * 2
        a = torch.cat([x, y], dim=1); f = a[:, 0:6]; torch.cat([f, a[:, 6:12]], dim=1), a
        a = torch.cat([x, y], dim=1); torch.cat(tensors=[a[:, 0:6], a[:, 6:12]], dim=1) + 1
        """,
    ),
    Rewrite(
        "cat_of_slices",
        """
        f = x[:, :2]; g = x[:, 2:]; torch.cat([f, g], 1)
        f = x[:, :2]; g = x[:, 2:]; torch.cat([g, f], 1)
        """,
        """
        torch.cat([x[:, {:-2|:3|-9:4|:4:2}], x[:, {-2:|4:99|3:}]], -1) + 1
        torch.cat([x[{:2], x[2:4], x[4:|4:], x[:2], x[2:4|2:4], x[:2], x[4:|:2], x[:2], x[4:}]]) + 1
        torch.cat([x[:3], {y[3:]|x.t()[3:]|x[:, 3:].t()}]) + 1
        torch.cat(x.{chunk(2, 1)|split([1, 5], 1)|chunk(2, 1)[::-1]}, 1) + 1
        torch.cat(x.chunk(2, 0), 1) + 1
        """,
    ),
    Rewrite(
        "nested_cat",
        "a = torch.cat([x, y], 1); torch.cat([a, z], -1)",
        """
        torch.cat([z, torch.cat([x[:3], y[:3]], {0|-2})], {0|1}) + 1
        torch.cat([torch.cat([t, u], {1|-2}), torch.cat([u, t], 1)], {1|-1}) + 1
        a = torch.cat([x, y]); torch.cat([a, a, z]) + 1
        torch.cat([torch.cat([{x.half(), y.half()|i * 1001, x.half()|m, i}]), z]) + 1
        torch.cat([torch.cat([x, {x[:0]|x.new_empty(0)}]), y]) + 1
        torch.cat([torch.cat([x]), y]) + 1
        """,
    ),
    Rewrite(
        "clone",
        "a = x.clone(); a + y",
        """
        a = x{.t()|[::2]|.expand(2, 6, 6)|[1:]}.clone(); a.{flatten()|as_strided((2, 3), (3, 1))} + 1
        a = x.t().contiguous(); a.{view(-1)|as_strided((2, 3), (3, 1))} + 1
        a = t.mT.clone(memory_format=torch.{contiguous_format|preserve_format}); a * 2
        a = x.clone(); x.copy_(y); y.copy_(a * 2); x + y
        a = x.clone(); a[0] = 3; a + x
        a = x * 2; a, a.clone()
        x.{to(torch.float32, copy=True)|to(x.device, copy=True)|detach()|detach().clone()|to(torch.float32)} * 2
        x.{to(torch.float32, copy=True)|detach()|clone()}
        """,
    ),
    Rewrite(
        "same_size_view",
        """
        a = x.expand(-1, x.shape[1]); a[:, 0:99] * 2
        a = x * 2; a.slice_scatter(y, 1, 0, x.shape[1])
        """,
        """
        {c.expand(-1, 6)|r.expand(1, -1)|s.expand(())|x.expand(1, 6, 6)} * 2
        x[:, {0:6|:5|0:6:2|-6:|-99:99|0:-1|6:}] * 2
        x.narrow({-1|0}, 0, 6) * 2
        x.slice_scatter(y, {0, 0, 6|-1, 0, 6|1, -6, 99}) * 2
        x.slice_scatter(y[:, :3], 1, 0, 6, 2) * 2
        x.slice_scatter(y, 1, 0, 6)
        a = x * 2; a[:, 0:6] = {y|r|i|y.half()}; a
        """,
    ),
    Rewrite(
        "view_of_view",
        """
        a = (x * 2).unsqueeze(1); a.squeeze(1) + y
        a = t.reshape(-1, 1); a.reshape(t.shape[0], -1) * 2
        """,
        """
        x.unsqueeze({0|-1}).squeeze({|0|-1|1|(0, 2)}) + 1
        c[None].squeeze({|0}).squeeze({|-1|0}) + 1
        c.unsqueeze({1|-2}).squeeze(2) + 1
        x.view(1, 6, 6).squeeze({0|1}) + 1
        x.view({6, 6|-1, 6|4, 9}).view({36|6, 6}) + 1
        x.t().reshape(36).view(6, 6) + 1
        x.t().unsqueeze(0).view(2, 3, 6) + 1
        x.view(torch.int32).view(36) + 1
        """,
    ),
    Rewrite(
        "operator_after_view",
        """
        a = t.flatten(0, 1); a.relu()
        a = t.flatten(0, 1); a - r
        """,
        """
        {torch.sigmoid|F.silu|F.gelu}(t.view(12, 6))
        F.gelu(t.view(12, 6), approximate="tanh")
        torch.{add|sub}(t.view(12, 6), {r|s|2}, alpha=3)
        torch.div(t.view(12, 6), 2, rounding_mode={"floor"|None})
        {r|s|2|t.shape[0]} {-|*} t.view(12, 6)
        a = t.view(12, 6); a * a
        t.view({6, 2, 6|2, 6, 6}) + {c[..., None][:2]|c.t()}.sum(0, keepdim=True)
        x.view(2, 3, 6) + {t[:, :3]|y[:3]|c[:3]}
        r.view(1, 6) + {x|y[:1]}
        s.view(1, 1) {+|*} {x|c[0]}
        x.half().view(36) {+ s|* 70000.0}
        s.view(1) + s.half()
        s.half().view(1) + s
        """,
    ),
    Rewrite(
        "repeat",
        "a = c.repeat(1, x.shape[1]); a * x",
        """
        c.repeat({1, 6|2, 1, 6|1, 1}) {+ x|> x|* 2}
        r.repeat({6, 1|2|0}) * 2
        x.repeat({2, 1|1, 2}) - 1
        torch.where(rows.repeat(1, 6), x, c.repeat(1, 6))
        c.repeat(1, 6).masked_fill(m, 2)
        a = c.repeat(1, 6); a.add_(x); a
        (c.repeat(1, 6) * 2).view(-1)
        """,
    ),
]
