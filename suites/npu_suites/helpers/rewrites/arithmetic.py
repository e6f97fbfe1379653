"""Rewrites that simplify arithmetic, masks, casts and reductions."""

from npu_suites.helpers.rewrites.rewrite import Rewrite

REWRITES = [
    Rewrite(
        "neutral_operand",
        """
        a = x * 1; (a + 0) * y
        a = x / 1; a - 0
        """,
        """
        ({x|i|m} {+ 0.0|* 1.0|/ 1|* True}) * 2
        ({0 - x|1 / x|torch.rsub(x, 0)|x * -1|x ** 1|x ** 0}) + 2
        torch.{add|sub}({x, 0|0, x|torch.zeros_like(x), x|x, torch.zeros_like(x)}, alpha=3) + 1
        (r {+ torch.zeros_like(x)|* torch.ones_like(x)}) * 2
        (x.half() {+ torch.zeros_like(x)|* torch.ones_like(x)}) * 3
        torch.div({x|i}, 1, rounding_mode="trunc") + 1
        x {+ 0|* 1|/ 1}
        """,
    ),
    Rewrite(
        "cast",
        """
        a = x.to(x.dtype); a.float().to(x.dtype) * 2
        a = x.to(torch.int64); a * 100_000
        """,
        """
        {n|m|i.to(torch.int16)}.{to(torch.int64)|to(dtype=torch.int64)|long()} * 3_000_000_000
        (x * 2.0**33).to(torch.int64) + 1
        x.to({torch.int32|torch.int8|torch.bool}).float() + 0.5
        i.to({torch.float32|torch.float16}).to(torch.int64) + 1
        (i * 1001 + 2**24).float().long().clone() + 1
        a = x.new_zeros(6, 12); a[:, 3:9] = i; a[:, {3:9|4:6|2:5}].long() + 1
        i.float()[{1|-1|1:4|None}].long() + 1
        (i * 90).to(torch.uint8).int() + 1
        """,
        nonfinite=False,
    ),
    Rewrite(
        "arange",
        "a = torch.arange(x.shape[1], device=x.device); x * (a[:, None] - a >= 0).sum(0)",
        """
        torch.arange({6|2, 20, 3|5, -1, -1|2**31 - 3, 2**31 + 3}, dtype=torch.int64, device=x.device) + i
        torch.arange(6, dtype=torch.int64, device=x.device) {* 2**30|+ 0}
        x * (torch.arange(6, device=x.device) {* 2**30 > 2**30|+ 2**31 - 3 > 0|< 2**32 + 2|- i > 0})
        x + (torch.arange(6, device=x.device) * 2**30).float()
        x + torch.arange({0, 3, 0.5|6.0|6, 0, -1}, device=x.device)
        torch.arange(6, device=x.device), torch.arange(6, device=x.device), x + 1
        torch.full_like(x, {0.0|1}), torch.full_like(x, {0.0|1.0|-0.0}).reciprocal(), x + 1
        torch.full_like(x, 2), torch.full_like(x, 2)
        a = torch.zeros_like(x); f = torch.zeros_like(x); a[0] = r; a + 1, f + 1
        """,
    ),
    Rewrite(
        "difference_against_zero",
        "a = x - y; a {>|==} 0",
        """
        x - {y|r|1|0.5} {>=|<|!=} 0
        torch.sub(x, y, alpha=2) > 0
        x - y > {1|0.0}
        i.to(torch.uint8) - 3 {>|<} 0
        n - i > 0
        """,
    ),
    Rewrite(
        "where_of_constants",
        """
        a = torch.where(m, torch.ones_like(x), torch.zeros_like(x)); a.to(torch.int32) + 1
        a = x * 2; torch.where(m, a, a)
        """,
        """
        torch.where(m, torch.full_like(x, {1|0|2|0.5}), torch.full_like(x, {0|1})).to({torch.bool|torch.int32})
        torch.where({rows|m[0]}, torch.ones_like(x), torch.zeros_like(x)).to({torch.bool|torch.float16})
        torch.where(m, {1, 0|0.0, 1.0|1, 1|0.0, 0.0}).half() + x
        torch.where(m, {r, r|s, s|i, i}) + 1
        torch.where(m, x, x)
        """,
    ),
    Rewrite(
        "complementary_masks",
        "f = torch.where(m, x, 0); g = torch.where(~m, y, 0); f + g",
        """
        torch.where({m|~m|m.logical_not()}, x, 0.0) + torch.where({m|~m|m2}, y, 0.0)
        torch.add(torch.where(m, x, 0), torch.where(~m, y, 0), alpha=2)
        torch.where(m, x, {0|1}) - torch.where(~m, y, 0)
        torch.where(rows, c, torch.zeros_like(x)) + torch.where(~rows, c * 2, torch.zeros_like(x))
        torch.where(m, x.half(), torch.zeros_like(x)) + torch.where(~m, y.half(), torch.zeros_like(x))
        torch.where(m, x, 0) + torch.where(~m, {i|r|s}, 0)
        x.masked_fill(m, 0) + y.masked_fill(~m, 0)
        """,
    ),
    Rewrite(
        "product_with_a_mask",
        "a = m.to(x.dtype); a * x",
        """
        t * {m|rows}.float(){|[None]|.expand(2, 6, 6)}
        m.float(){.view(6, 6, 1)|.t()|[0]} * {r|s}
        m.{half()|int()|long()} * {x|i}
        m.float() * m2.float()
        1 / (m.float() * (-x.abs() - 1))
        m * x
        """,
    ),
    Rewrite(
        "sum_of_one_element",
        "a = x.unsqueeze(1); a.sum(1)",
        """
        c.sum({1|-1, keepdim=True|1, True|(0, 1)|0|[]}) + 1
        c[None].sum({(0, 2)|(2, 0), keepdim=True|(-1, 0)}) + 1
        {rows|n[:, :1]|c.half()}.sum(1{|, dtype=torch.float32})
        c.sum(1{|, keepdim=True})
        s.sum({0|-1}) + 1
        c.{mean|amax|prod|cumsum|softmax}(1) + 1
        """,
    ),
    Rewrite(
        "sum_of_a_stack",
        "a = torch.stack([x, y, z]); a.sum(0)",
        """
        torch.stack([x, y], {1|-1}).sum({1|-1|0}{|, keepdim=True})
        torch.stack([x, y]).sum({(0, 1)|0, dtype=torch.float16|0, dtype=torch.int32})
        torch.stack([{x, x|x|x.half(), y|x, y.half()|i, x|m, m2|x.t(), y.t()|s, s}]).sum(0)
        torch.cat([x, y]).view({2, 6, 6|2, 36|2, 4, 9|3, 4, 6}).sum(0)
        torch.cat([x[None], {y[None]|t}]).sum(0)
        torch.stack([x, y]).mean(0)
        """,
    ),
    Rewrite(
        "distance_of_signs",
        "f = x.sign().relu(); g = y.sign().relu(); (f - g).abs().sum(1)",
        """
        (x.sign().relu() - {y|r|i}.sign().relu()).abs().sum({-1, keepdim=True|(0, 1)|0, dtype=torch.float16})
        torch.sub(x.sign().relu(), y.sign().relu(), alpha=2).abs().sum(1)
        (x.sign().relu() - y.{sign()|relu()}).abs().sum(1)
        """,
    ),
    Rewrite(
        "embeddings_of_slices",
        "f = F.embedding(ids[:, :6], table); g = F.embedding(ids[:, 6:12], table); torch.cat([f.sum(1), g.sum(1)], 1)",
        """
        [F.embedding(ids[:, at:at + 4], table).{sum|mean|amax|amin|prod}(1) for at in (0, 4, 8)]
        [F.embedding(ids[:, at:at + 6], table).sum({-2|2|1, keepdim=True|1, dtype=torch.float16}) for at in (0, 6)]
        torch.cat([F.embedding(ids[:, at:at + 4], table).sum(1) for at in {(8, 0, 4)|(0, 4)|(0, 4, 8)}], {0|-1})
        [F.embedding(each, table).sum(1) + 1 for each in (ids[:, {0:6:2|0:6|:-6|0:5}], ids[:, {6:12:2|6:12|-6:}])]
        [F.embedding(ids[:, at:at + 6], table, padding_idx=3).sum(1) + 1 for at in (0, 6)]
        [F.embedding(ids[at:at + 3], table).sum({0|1}) + 1 for at in (0, 3)]
        F.embedding(ids[:, :6], table).sum(1) + F.embedding(ids[:, 6:12], {table * 2).sum(1)|table).amax(1)}
        g = F.embedding(ids[:, 6:12], table).sum(1) * 2; g + F.embedding(ids[:, :6], table).sum(1)
        f = F.embedding(ids[:, :6], table); f.sum(1) + F.embedding(ids[:, 6:12], table).sum(1), f
        """,
    ),
]
