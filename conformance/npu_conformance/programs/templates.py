"""The statements that programs are made of.

In a template, {a}, {b} and {c} are tensors, {d} and {e} dimensions of {a}, {p} a permutation of its positions, {i}
positions with repeats, {k} a small positive integer, {s} a number and {t} a dtype. The generator tries shapes and
dtypes.
"""

import enum
from dataclasses import dataclass


class Trait(enum.Flag):
    PLAIN = 0
    WRITES = enum.auto()  # to {a}, and gives no new value
    ROUNDS = enum.auto()  # another algorithm may round otherwise, even where the CPU is exact
    JUMPS = enum.auto()  # a difference of 1 ULP in an operand can change the result by a large amount
    KINKS = enum.auto()  # the same for its gradient
    DIVIDES = enum.auto()  # by its last tensor
    CASTS = enum.auto()  # its last tensor, to the dtype of the result


@dataclass(frozen=True)
class Template:
    text: str
    traits: Trait = Trait.PLAIN


def _each(traits: Trait, texts: str) -> list[Template]:
    return [Template(text.strip(), traits) for line in texts.splitlines() for text in line.split(" ; ") if text.strip()]


_PLAIN, _WRITES, _ROUNDS, _JUMPS = Trait.PLAIN, Trait.WRITES, Trait.ROUNDS, Trait.JUMPS
_KINKS, _DIVIDES, _CASTS = Trait.KINKS, Trait.DIVIDES, Trait.CASTS

VIEWS = _each(
    _PLAIN,
    """
    {a}.transpose(0, -1) ; {a}[1:] ; {a}[:-1] ; {a}[..., ::2] ; {a}[..., {k}:] ; {a}.select({d}, -1) ; {a}.view(-1)
    {a}.reshape(-1) ; {a}.unsqueeze({d}) ; {a}.expand_as({b}) ; {a}.diagonal() ; {a}.unfold({d}, 2, 1) ; {a}.clone()
    {a}.chunk(2, {d})[-1] ; {a}.contiguous() ; {a}.narrow({d}, 0, 1) ; {a}.detach() ; {a}.transpose(0, -1).contiguous()
    """,
)
WRITES = [
    *_each(
        _WRITES,
        """
        {a}.add_({b}) ; {a}.mul_({s}) ; {a}.sub_({b}, alpha={k}) ; {a}.neg_() ; {a}.zero_() ; {a}.fill_({k})
        {a}[0] = {k} ; {a}[..., ::2] = 0 ; {a}.index_fill_({d}, {i}, {k}) ; {a}.index_copy_({d}, {p}, {b})
        {a}.index_add_({d}, {i}, {b}) ; {a}[{p}] = {b} ; {a}.diagonal().add_(1) ; {a}.tril_()
        {a}[1:] = {a}[:-1].clone() ; {a}[:-1] += {a}[1:].clone() ; {a}.copy_({a}.flip({d}))
        {a}.copy_({a}.roll(1, {d}))
        {a}.add_({a}.transpose(0, -1).clone()) ; {a}.sub_({a}.sum({d}, keepdim=True)) ; {a}[{p}] = {a}.clone()
        {a}.mul_({a}[:1].clone()) ; {a}.copy_({a}.cumsum({d})) ; {a}[0], {a}[-1] = {a}[-1].clone(), {a}[0].clone()
        """,
    ),
    *_each(_WRITES | _CASTS, "{a}.copy_({b})"),
    *_each(_WRITES | _JUMPS, "{a}.masked_fill_({b} > 0, {k}) ; {a}[{a} < 0] = {k}"),
    *_each(_WRITES | _KINKS, "{a}.clamp_(min={s}) ; {a}.relu_()"),
]
MOVES = _each(
    _PLAIN,
    """
    {a}.flip({d}) ; {a}.roll({k}, {d}) ; torch.cat(({a}, {b}), {d}) ; torch.stack(({a}, {b}), {d}) ; {a}.tril()
    {a}.index_select({d}, {i}) ; {a}[{i}] ; {a}.index_copy({d}, {p}, {b}) ; {a}.index_add({d}, {i}, {b})
    {a}.index_put(({p},), {b}) ; {a}.index_put(({i},), {b}, accumulate=True) ; {a}.repeat_interleave(2, {d})
    {a}.slice_scatter({b}[1:], 0, 1) ; {a}.select_scatter({b}[0], 0, -1) ; torch.nn.functional.pad({a}, (1, {k}))
    torch.nn.functional.pad({a}, (-1, 1), value={k}) ; {a}.take({i}) ; {a}.diff(dim={d}) ; {a}.diag_embed()
    """,
)
ARITHMETIC = [
    *_each(
        _PLAIN,
        """
        {a} + {b} ; {a} - {b} ; {a} * {b} ; {a} + {s} ; {s} - {a} ; {a} * {s} ; -{a} ; {a} ** 2
        {a} & {b} ; {a} | {b} ; {a} ^ {b} ; ~{a} ; {a} >> {k} ; {a} << 1 ; {a}.addcmul({b}, {c})
        {a}.add({b}, alpha={s}) ; {a}.nan_to_num(0, 9, -9) ; {a}.isnan()
        """,
    ),
    *_each(
        _KINKS,
        "{a}.abs() ; {a}.relu() ; {a}.clamp({s}, {k}) ; {a}.clamp(max={s}) ; {a}.maximum({b}) ; {a}.minimum({b})",
    ),
    *_each(
        _JUMPS,
        """
        {a} > {b} ; {a} == {b} ; {a} <= {s} ; {a} != {s} ; {a}.sign() ; {a}.floor() ; {a}.round() ; {a}.trunc()
        torch.where({a} > 0, {b}, {c}) ; torch.where({a} > {b}, {a}, {s}) ; {a}.masked_fill({b} < 0, {s}) ; {a} // {k}
        {a} % -{k} ; {a}.fmod({k}) ; {a}.logical_and({b}) ; {a}.logical_not() ; {a}.div(-{k}, rounding_mode='trunc')
        """,
    ),
    *_each(_JUMPS | _DIVIDES, "{a} // {b} ; {a} % {b}"),
    *_each(_JUMPS | _DIVIDES | _ROUNDS, "{a} / {b} ; {a}.atan2({b})"),
    *_each(_ROUNDS, "{a} / {k} ; {a}.tanh() ; {a}.sigmoid() ; {a}.exp() ; {a}.sin() ; {a}.lerp({b}, 0.25)"),
]
CONSTANTS = [
    *_each(_CASTS | _JUMPS, "{a}.to({t}) ; {a}.type_as({a} + {b}) ; {a}.to({t}).to({a}.dtype)"),
    *_each(
        _PLAIN,
        """
        torch.ones_like({a}) ; torch.zeros_like({a}) ; torch.full_like({a}, {k}) ; torch.ones_like({a}, dtype={t})
        torch.arange({a}.shape[-1], device={a}.device) ; {a}.new_full((), {k}, dtype={t}) ; {a} * torch.ones_like({b})
        {a} + torch.zeros_like({b}) ; {a} + {a}.shape[{d}]
        """,
    ),
]
REDUCTIONS = [
    *_each(
        _PLAIN,
        """
        {a}.sum() ; {a}.sum({d}) ; {a}.sum({d}, keepdim=True) ; {a}.cumsum({d}) ; {a}[..., :3].prod(-1)
        {a} @ {b}.transpose(0, -1) ; {a}.unsqueeze(-2) @ {b}.unsqueeze(-1) ; {a}.sum({d}, dtype={a}.dtype)
        """,
    ),
    *_each(
        _KINKS,
        "{a}.amax({d}) ; {a}.amin({d}, keepdim=True) ; {a}.max() ; {a}.sort(dim={d}, stable=True).values",
    ),
    *_each(
        _JUMPS,
        """
        {a}.argmax({d}) ; {a}.argmin() ; {a}.max({d}).indices ; {a}.min({d}).values ; {a}.any({d}) ; {a}.all()
        {a}.count_nonzero({d}) ; {a}.argsort(dim={d}, stable=True)
        """,
    ),
    *_each(_ROUNDS, "{a}.mean({d}) ; {a}.var({d}) ; {a}.softmax({d}) ; {a}.logsumexp({d})"),
]

# The groups below are only in the later themes, so that the fixed programs of the others stay the same.
ACROSS_AXES = [
    *_each(
        _PLAIN,
        """
        {a} - {a}.sum({d}) ; {a} - {a}.sum({d}).unsqueeze({e}) ; {a} * {b}.sum({d}, keepdim=True).transpose(0, -1)
        {a}.sum({d}) + {a}.sum({e}) ; {a} + {a}.transpose({d}, {e}) ; {a}.transpose({d}, {e}) ; {a}.sum(({d}, {e}))
        {a} + {b}.select({d}, 0).unsqueeze({e}) ; {a}.movedim({d}, {e}) * {b} ; {a}.sum({d}).unsqueeze({e})
        """,
    ),
    *_each(_KINKS, "{a} - {a}.amax({d}).unsqueeze({e}) ; {a}.amin({d}) * {a}.sum({e})"),
    *_each(_JUMPS, "{a}.transpose({d}, {e}).argmax() ; {a}.transpose({d}, {e}).argmin({d})"),
    *_each(_ROUNDS, "{a} - {a}.mean({d}).unsqueeze({e}) ; {a}.softmax({d}) + {a}.softmax({e})"),
]
PADS = _each(
    _PLAIN,
    """
    F.pad({a}, (0, {k})) ; F.pad({a}, ({k}, 0), value={s}) ; F.pad({a}, (0, 0, 0, {k})) ; F.pad({a}, (0, -1))
    F.pad({a}, (1, 1), mode='reflect') ; F.pad({a}, (0, {k}), mode='replicate') ; F.pad({a}, (1, 0), mode='circular')
    """,
)
RARE_VIEWS = _each(
    _PLAIN,
    """
    {a}[:, :{k}] ; {a}[:, -{k} - 1:-1] ; {a}[:, -{k}] ; {a}[None, :{k}] ; {a}[:{k}, 1::2] ; {a}.diagonal({k})
    {a}.diagonal(-1, {d}, {e}) ; {a}.unfold({d}, {k}, {k}) ; {a}.movedim({d}, {e}) ; {a}.unflatten({d}, (2, -1))
    {a}.split({k}, {d})[0] ; {a}.unbind({d})[-1] ; {a}.tensor_split(3, {d})[1] ; {a}.squeeze() ; {a}.flatten({d})
    {a}.broadcast_to((2, *{a}.shape)) ; {a}.narrow({d}, -{k}, {k}) ; {a}.view_as({b})
    """,
)
