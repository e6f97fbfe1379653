"""What a code generator puts into one kernel, where it must match the axes of several operators."""

from npu_suites.helpers.rewrites.rewrite import Rewrite

REWRITES = [
    Rewrite(
        "around_a_cat",
        "a = torch.cat([x * 2, y + 1], 1); a.relu()",
        """
        torch.cat([{x.t() * 2|x[:, ::2] + 1|c.expand(6, 6)|x.sum(1, keepdim=True)|x.half()}, y], 1) - 1
        torch.cat([t * 2, u + r], {0|1|2}){.sum(1)|.transpose(1, 2) + 1|.flatten(1) * 2|[:, 1:] * 2}
        torch.cat([(x * 2).view(2, 3, 6), (t + 1)[:, :3]], {0|-1}) * 2
        torch.cat([(t * 2).view(12, 6), x + 1]) * r
        a = x * 2; torch.cat([a, a + 1, a], 1), a.sum(0)
        torch.cat([x, y], 1) + torch.cat([y, z], 1)
        torch.cat([c + at for at in range({3|70})], 1) * 2
        torch.stack([x * 2, y], {1|-1}).flatten(-2) + 1
        """,
    ),
    Rewrite(
        "columns_side_by_side",
        "f = x[:, 1:3]; torch.cat([f, y[:, :1], torch.where(rows, 0, x[:, 2:])], 1)",
        """
        torch.cat([x[:, {-2:|1:99|::2|3:3}], y[:, :-1], z], {1|-1})
        torch.cat([x[:, :2], torch.where({rows|m[:, :2]|m[:1, :2]}, {0.0|1.0}, y[:, 4:]), z * 2, x[:, 3:]], 1)
        torch.cat([x[1:3], y[:1], x[4:]])
        """,
    ),
    Rewrite(
        "reduction_and_broadcast",
        """
        a = x.sum(1, keepdim=True); x - a
        a = x.amax(0); x.t() * a
        """,
        """
        x - x.{sum|amax}({0|1}){|[:, None]}
        x.sum(0) {+ x.sum(1)|* y.amax(0)}
        t - t.mean({0|1|(0, 2)|(1, 2)}, keepdim=True){|.mT}
        (t * 2).sum({1|2}).sum({0|1}) + 1
        (x {+ r|* y.t()}).sum({0|1}), x.amin()
        t.permute({2, 0, 1|1, 2, 0}).sum({0|-1}) * 2
        x.expand(2, 6, 6).sum({0|1}) + r
        {x|wide}.{softmax(0)|softmax(1)|log_softmax(-1)|var(1)}
        {F.layer_norm|F.rms_norm}(t, {(6,)|(6, 6)}) + u
        """,
    ),
    Rewrite(
        "views_inside_a_kernel",
        "a = (t * 2).transpose(1, 2); a[:, :1] + a.mT[..., :1].mT",
        """
        a = x + 1; a {* a.t()|+ a[0]|+ a[:, :1]|- a.flip(0)|+ a.diagonal()}
        a = x * 2; a[1:] - a[:-1]
        (t + 1).permute({2, 0, 1|1, 0, 2|2, 1, 0}){.contiguous()| * 2}
        (image * 2).permute({0, 2, 3, 1|3, 1, 2, 0}) + 1
        (x * 2).view({2, 3, 6|6, 3, 2|4, 9}){ + 1|.sum(1)|.transpose(0, 1) + 1}
        (t + r).flatten({0, 1|1, 2}) * 2
        x.view(2, 3, 6) * t[:, :3] + y.view(3, 2, 6).transpose(0, 1)
        x.{unfold(1, 3, 2)|diagonal(1)|as_strided((3, 4), (2, 5), 1)|movedim(0, 1)[::2, 1::3]|roll(2, 1)} * 2
        a = x * 2; a.{diagonal(-1)|unfold(0, 2, 3)|t()[1]|view(4, 9)[1:3]|as_strided((3,), (7,))}.sub_(3); a + y
        """,
    ),
    Rewrite(
        "indexing",
        "a = (x * 2).gather(1, i); a + y",
        """
        (x + 1){[j]|[:, j]|[j, j]|[j - 6]|.index_select(1, j)|[j[:, None], i]} * 2
        F.embedding({ids|ids + 0|19 - ids}, table){ * b|.sum(-1)}
        x.{scatter_add(1, i, y)|index_add(0, j, y)|index_fill(1, j, 2)|index_put((j,), y, accumulate=True)} * 2
        {x|n}.{tril(1)|triu(-1)|cumsum(1)|t().argmax()|argmin(0)}
        """,
    ),
    Rewrite(
        "operator_in_a_kernel",
        "a = x * 2; a.abs() - y",
        """
        {x|n|x.half()}.{bool()|int()|float()}
        {x|n} {// 3|% 3|/ 2}
        {2 ** x|x ** 2|x.abs() ** 0.5|x.abs() ** y|(x.abs() + 1) ** -1|x ** 3}
        torch.{logical_and|logical_or|eq}(m, m2{|.t()}).logical_not()
        x.{clamp(-1, 2)|clamp(min=y)|sign()|isnan()|neg().maximum(r)|masked_fill(m, -torch.inf)}
        F.{elu|mish|softplus|leaky_relu|hardswish|silu}(x) + 1
        """,
    ),
]
