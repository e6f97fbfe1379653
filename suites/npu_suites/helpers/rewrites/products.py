"""Rewrites around matrix products: attention that is written by hand, and what is fused into a product."""

from npu_suites.helpers.rewrites.rewrite import Rewrite

_BY_HEAD = "f, g, h = (each.permute(0, 2, 1, 3) for each in (q, k, v))"
_SCALE, _SAFE_SOFTMAX = "torch.ops.aten.mul.Scalar", "torch.ops.aten._safe_softmax"
_PADDING = "hidden = (keep == 0).view(2, 1, 1, 4).expand(2, 4, 4, 4)"
_LOWEST = "torch.full((), torch.finfo(q.dtype).min, dtype=q.dtype, device=q.device)"
_CAUSAL = "torch.ones(1, 1, 4, 4, dtype=torch.bool, device=q.device).tril()"
_FOUR = "torch.full((), 4.0, dtype=q.dtype, device=q.device)"

REWRITES = [
    Rewrite(
        "attention",
        "a = (q @ k.transpose(-2, -1) / 4).softmax(-1); a @ v",
        """
        (q @ k.transpose(-2, -1) {* 0.25|/ -4|* s|/ (q.shape[-1] ** 0.5)}).softmax({-1|-2}) @ v
        (q @ k.{permute(0, 2, 3, 1)|permute(0, 1, 3, 2)|reshape(2, 4, 16, 4)} {* 0.25|/ 4}).softmax(-1) @ v
        (q[:1] @ k[:1].permute(0, 2, 3, 1) {* 0.25|/ 4}).softmax(-1) @ v[:1]
        (q @ k[:, :1].transpose(-2, -1) / 4).softmax(-1) @ v[:, :1]
        (q @ k.transpose(-2, -1) / 4).softmax(-1) @ {v[..., :8]|v.transpose(1, 2)}
        F.dropout((q @ k.transpose(-2, -1) {/ 4|* 0.25}).softmax(-1), 0.5, training=False) @ v
        torch.bmm(torch.bmm(q[0], k[0].transpose(1, 2)).softmax({-1|1|0}), v[0])
        """,
        nonfinite=False,
        integers=False,
    ),
    Rewrite(
        "masked_attention",
        "a = q @ k.transpose(-2, -1) / 4 + bias; a.softmax(-1) @ v",
        f"""
        (q @ k.transpose(-2, -1) / 4 + {{bias[0, 0]|bias[..., :1, :]|bias[..., :1]|(bias > 0)|2.0|s}}).softmax(-1) @ v
        torch.add(q @ k.transpose(-2, -1) / 4, bias, alpha=2).softmax(-1) @ v
        ({{bias +|bias -}} q @ k.transpose(-2, -1) / 4).softmax(-1) @ v
        a = (q @ k.transpose(-2, -1) / 4).masked_fill(~keep[:, None, None], {{-torch.inf|-3.0}}); a.softmax(-1) @ v
        a = torch.where({_CAUSAL}, q @ k.transpose(-2, -1) / {_FOUR}, {_LOWEST}); (a + bias).softmax(-1) @ v
        a = torch.bmm(q.view(8, 4, 16), k.view(8, 4, 16).transpose(1, 2)).view(2, 4, 4, 4) + bias; \
torch.bmm(a.view(8, 4, 4).softmax(-1), v.view(8, 4, 16)).view(2, 4, 4, 16)
        """,
        nonfinite=False,
        integers=False,
    ),
    Rewrite(
        "attention_by_head",
        f"{_BY_HEAD}; a = f @ g.transpose(-2, -1) / 4; a.softmax(-1) @ h",
        f"""
        {_BY_HEAD}; (f @ g.transpose(-2, -1) {{/ 4 + bias|+ bias|/ 4 + (bias > 0)}}).softmax(-1) @ h
        {_BY_HEAD}; (f @ g.transpose(-2, -1){{ + bias|}}).softmax(-1) @ h, g, h
        {_BY_HEAD}; ({{f @ k|q @ g}}.transpose(-2, -1) / 4).softmax(-1) @ {{h|v}}
        {_BY_HEAD}; a = {{f @ g.transpose(-2, -1) / 4|(f / 4) @ g.transpose(-2, -1)}}; a.softmax(-1).half() @ h.half()
        {_BY_HEAD}; {_PADDING}; a = {{f @ g.transpose(-2, -1) / 4|(f / 4) @ g.transpose(-2, -1)}}; \
a.masked_fill(hidden, torch.full((), {{-torch.inf|-2.0}}, device=q.device)).softmax(-1) @ h
        {_BY_HEAD}; a = torch.where({_CAUSAL}, f @ g.transpose(-2, -1) / {_FOUR}, {_LOWEST}); a.softmax(-1) @ h, g, h
        """,
        nonfinite=False,
        integers=False,
    ),
    Rewrite(
        "decomposed_attention",  # as the math kernel of scaled_dot_product_attention leaves it
        # Flat, because `attention_by_head` already checks the strides of fused attention.
        f"{_BY_HEAD}; a = {_SCALE}(f, 0.5) @ {_SCALE}(g.mT, 0.5); ({_SAFE_SOFTMAX}(a, -1) @ h).flatten()",
        f"""
        {_BY_HEAD}; a = {_SCALE}(f, 0.5) @ {_SCALE}(g.mT, {{0.5|0.25}}) + bias; ({_SAFE_SOFTMAX}(a, -1) @ h).flatten()
        """,
        nonfinite=False,
        integers=False,
    ),
    Rewrite(
        "after_a_product",
        "a = x @ w; (a + b).relu()",
        """
        torch.addmm({b|e|c|s}, x, w{|, beta=0.5, alpha=2}).relu()
        torch.addmm(b / 0, x, w, beta=0) + 1
        (x @ w) {* e|- c|* s|+ x @ w2|+ e.t().contiguous().t()}
        torch.add(x @ w, b, alpha=2).relu()
        (x @ y){.t()|.view(4, 9)|.view(2, 3, 6)|[1:, ::2]|.sum(0)|.half()|[None].expand(2, 6, 6)} * 2
        a = x @ y; a {+ x|* x.t()|+ a.t()|- a.amax(1, keepdim=True)}
        F.linear(t, w.t(), b).{relu()|sigmoid() * b|transpose(1, 2) + 1}
        (t @ {tw|tw[:1]|r|u.mT}) * 2 + 1
        torch.baddbmm({b|e|tw}, t, tw{|, beta=2, alpha=0.5}).relu()
        torch.bmm(t, u) + {x|t|c|u.mT}
        {x[:1] @ w[:, :1]|c @ c.t()|x[:, :0] @ w[:0]|r @ w} + 1
        """,
        integers=False,
    ),
    Rewrite(
        "before_a_product",
        "a = x * 2; (a @ w).t()",
        """
        {(x + 1).t()|x.t()|x[::2]|x[:, 1:4].t()|r.expand(6, 6)|x.half().float()} @ {y|y.t() * 2}
        (t {+ 1|* r}){|.mT|.transpose(0, 1)} @ w
        torch.bmm({t.mT|x.expand(2, 6, 6)|t.relu()}, {u|u.mT})
        a = x + 1; a @ a.t() + a
        (x.t() @ y).t()
        """,
        integers=False,
    ),
    Rewrite(
        "products_side_by_side",
        "a = x @ w; torch.cat([a, *((y + at) @ w2 for at in range(7))], 1)",
        """
        torch.cat([torch.addmm({b|e}, x + at, w{|, alpha=2}) for at in range(8)], {1|0})
        a = x @ w; torch.cat([a, a, *((y + at) @ w2 for at in range(8)), z], -1)
        """,
        integers=False,
    ),
]
