"""Loops that serve a model. Each is ordinary user code, and its name says what it does to a compiled graph."""

from typing import Any

import torch
from torch import Tensor, nn

from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.exact import WIDTH, Numbers
from npu_suites.helpers.graphs.loops import PERIOD, Step, loop

graph_break = torch.compiler.disable(lambda: None)


def mul_sub(x: Tensor, y: Tensor) -> Tensor:
    return x * y - x


@torch.library.custom_op("npu_suites::doubled_outside_graphs", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def doubled_outside_graphs(x: Tensor) -> Tensor:
    """It reads the values on the host, which no capture allows."""
    return torch.tensor(x.tolist(), device=x.device) * 2


doubled_outside_graphs.register_fake(torch.empty_like)


# Inputs


@loop()
def one_layer(compile: Compile, numbers: Numbers) -> Step:
    model = compile(numbers.linear())
    return lambda number: model(numbers())


@loop()
def static_batch_sizes(compile: Compile, numbers: Numbers) -> Step:
    model = compile(numbers.linear(), dynamic=False)
    return lambda number: model(numbers((2, 7, 3)[number % PERIOD], WIDTH))


@loop()
def dynamic_batch_sizes(compile: Compile, numbers: Numbers) -> Step:
    model = compile(numbers.linear(), dynamic=True)
    return lambda number: model(numbers((2, 7, 3)[number % PERIOD], WIDTH))


@loop()
def inputs_of_several_dtypes(compile: Compile, numbers: Numbers) -> Step:
    dtypes = torch.float32, torch.int32, torch.float16, torch.int64, torch.float32
    model = compile(lambda *inputs: [x + x for x in inputs])
    return lambda number: model(*(numbers(dtype=dtype) for dtype in dtypes))


@loop()
def inputs_that_are_views(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda expanded, transposed, stepped: expanded * transposed + stepped)
    return lambda number: model(numbers(1, WIDTH).expand(4, -1), numbers(WIDTH, 4).t(), numbers(4, 2 * WIDTH)[:, ::2])


@loop()
def input_at_a_changing_offset(compile: Compile, numbers: Numbers) -> Step:
    """Two of the three addresses are not aligned."""
    model = compile(mul_sub)
    return lambda number: model(numbers(40)[number % PERIOD :][:32], numbers(32))


@loop(replays=False)
def input_on_the_cpu(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x, scale: x * scale)
    return lambda number: model(numbers(), torch.tensor(float(number)))


@loop()
def constant_in_the_graph(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x: x @ torch.tensor([[float(row)] for row in range(WIDTH)], device=x.device))
    return lambda number: model(numbers())


# Outputs


@loop()
def outputs_that_share_storage(compile: Compile, numbers: Numbers) -> Step:
    @compile
    def model(x: Tensor) -> Any:
        y = x * x
        return y[1:], y.t(), y, y

    return lambda number: model(numbers())


@loop()
def outputs_that_are_not_new(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(lambda x: (layer(x), x, x[1:], layer.weight[2:], x.new_empty(0), None))
    return lambda number: model(numbers())


@loop()
def copy_of_the_output_is_the_next_input(compile: Compile, numbers: Numbers) -> Step:
    model, states = compile(lambda state, x: state + x), [numbers()]

    def step(number: int) -> Any:
        states.append(model(states[-1], numbers()).clone())
        return states

    return step


@loop(marks_steps=True)
def two_calls_in_one_step(compile: Compile, numbers: Numbers) -> Step:
    model = compile(mul_sub)
    return lambda number: [model(numbers(), numbers()), model(numbers(), numbers())]


# Several graphs


@loop(marks_steps=True)
def branches(compile: Compile, numbers: Numbers) -> Step:
    """A branch is captured after the trunk was only replayed, and must not take the memory of the trunk's output."""
    trunk, heads = compile(mul_sub), [compile(numbers.linear()), compile(lambda x: x * x), lambda x: x]

    def step(number: int) -> Any:
        hidden = trunk(numbers(), numbers())
        return hidden, heads[number % PERIOD](hidden)

    return step


@loop(marks_steps=True)
def branch_that_is_first_taken_late(compile: Compile, numbers: Numbers) -> Step:
    trunk, head = compile(lambda x: (x + x, x * x)), compile(lambda x: x * x)

    def step(number: int) -> Any:
        kept = trunk(numbers())[0]
        return kept, head(kept) if number > 2 * PERIOD else None

    return step


@loop(marks_steps=True)
def output_that_is_kept_only_sometimes(compile: Compile, numbers: Numbers) -> Step:
    """The second graph may use the memory of an output that was dropped, but only in a step that drops it."""
    first, second = compile(lambda x: [x + x, x * x]), compile(mul_sub)

    def step(number: int) -> Any:
        outputs = first(numbers())
        if number % PERIOD != PERIOD - 1:
            outputs.pop()
        return outputs, second(outputs[0], numbers())

    return step


@loop(marks_steps=True)
def input_from_a_graph_or_from_outside(compile: Compile, numbers: Numbers) -> Step:
    first, second = compile(lambda x: [x + x, x * x]), compile(mul_sub)

    def step(number: int) -> Any:
        choices = [*first(numbers()), numbers()]
        return choices, second(choices[number % PERIOD], numbers())

    return step


@loop()
def view_of_an_earlier_output(compile: Compile, numbers: Numbers) -> Step:
    @compile
    def model(x: Tensor) -> Any:
        hidden = x * x
        graph_break()
        row, total = hidden[1], hidden + x
        graph_break()
        return row, total * total

    return lambda number: model(numbers())


@loop()
def earlier_output_is_written_to(compile: Compile, numbers: Numbers) -> Step:
    @compile
    def model(x: Tensor) -> Any:
        hidden = x * x
        graph_break()
        return hidden.add_(x), hidden * x

    return lambda number: model(numbers())


# State


@loop()
def cache_in_a_buffer(compile: Compile, numbers: Numbers) -> Step:
    module = nn.Module()
    module.register_buffer("cache", numbers(5, WIDTH))

    @compile
    def decode(key: Tensor, position: Tensor) -> Tensor:
        cache: Any = module.cache
        cache[position] = key
        return cache @ key.t()

    return lambda number: (decode(numbers(1, WIDTH), torch.tensor([number % 5], device=numbers.device)), module.cache)


@loop(replays=False)
def cache_that_is_an_argument(compile: Compile, numbers: Numbers) -> Step:
    model, caches = compile(lambda cache, x: cache.add_(x) * x), [numbers() for _ in range(PERIOD)]
    return lambda number: (model(caches[number % PERIOD], numbers()), caches)


@loop(replays=False)
def cache_at_a_changing_offset(compile: Compile, numbers: Numbers) -> Step:
    model, cache = compile(lambda part, x: part.add_(x) * x), numbers(40)
    return lambda number: (model(cache[number % PERIOD :][:32], numbers(32)), cache)


@loop()
def weights_written_in_place(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(layer)

    def step(number: int) -> Any:
        layer.weight.copy_(numbers(WIDTH, WIDTH))
        return model(numbers())

    return step


@loop()
def weights_at_a_changing_address(compile: Compile, numbers: Numbers) -> Step:
    layer, weights = numbers.linear(), [numbers(WIDTH, WIDTH) for _ in range(PERIOD)]
    model = compile(layer)

    def step(number: int) -> Any:
        layer.weight.data = weights[number % PERIOD]
        return model(numbers())

    return step


@loop(marks_steps=True)
def layers_that_share_their_code(compile: Compile, numbers: Numbers) -> Step:
    apply, layers = compile(lambda layer, x: layer(x)), [numbers.linear() for _ in range(3)]

    def step(number: int) -> Any:
        hidden = [numbers()]
        for layer in layers:
            hidden.append(apply(layer, hidden[-1]))
        return hidden

    return step


# Code that cannot be captured


@loop(replays=False)
def part_on_the_cpu(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x, y: ((x @ y).cpu() @ y.cpu()).to(x.device) @ y)
    return lambda number: model(numbers(), numbers(WIDTH, WIDTH))


@loop(replays=False)
def output_on_the_cpu(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x: (x * x).cpu())
    return lambda number: model(numbers())


@loop(replays=False)
def operator_marked_as_unsafe(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x: doubled_outside_graphs(x * x) + x)
    return lambda number: model(numbers())


@loop(replays=False)
def shape_that_depends_on_values(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x: (x * x).masked_select(x > 2))
    return lambda number: model(numbers())
