"""The source of a kernel's libraries. They have the entry points of CANN's, and only note a launch for the interpreter.

torch_npu has two tiling routes. It calls `AutofuseTiling` for dynamic shapes, and before CANN 9.1 for static ones too.
From 9.1 on it asks `GenerateTopnSolutions` at compile time, and builds the answer into its launch wrapper.
"""

import json

from npu_emulator.ascendc.graph import Graph

MAX_SIZE_VARIABLES = 64
_C_TYPES = {"float32": "float", "bool": "_Bool"}
# torch_npu pastes this into its own C++ wrappers too.
TILING_DEFINITION = f"""#include <stdint.h>
typedef struct {{ int64_t blocks, sizes[{MAX_SIZE_VARIABLES}]; }} AutofuseTilingData, CVAutofuseTilingData;
"""
# The same for every kernel, so it is compiled once. torch_npu takes the route if it finds these two names.
TOP_N_SOURCE = """#ifdef __cplusplus
#include <map>
#include <string>
#include <vector>
extern "C" int64_t GenerateTopnSolutions(std::vector<std::map<std::string, std::string>> &, int64_t,
        std::vector<AutofuseTilingData> &tilings, std::vector<int64_t> &workspaces,
        std::vector<int64_t> &blocks, void *) {
    tilings.push_back({1}), workspaces.push_back(0), blocks.push_back(1);
    return 0;
}
extern "C" std::string GetTilingDataRepr(const AutofuseTilingData *tiling) {
    return "{" + std::to_string(tiling->blocks) + "}";
}
#endif
"""


def host_source(graph: Graph) -> str:
    sizes = graph.size_variables
    parameters = "".join(f"int64_t {name}, " for name in sizes)
    return f"""{TOP_N_SOURCE}
int64_t AutofuseTiling({parameters}AutofuseTilingData *tiling, uint64_t *workspace, uint32_t *blocks, void *limit) {{
    *tiling = (AutofuseTilingData){{1, {{{", ".join(sizes) or 0}}}}};
    *workspace = 0, *blocks = 1;
    return 0;
}}
"""


def device_source(graph: Graph) -> str:
    """A launch fails unless it is given the tiling that one of the two routes made."""
    types = ["void *"] * graph.arguments
    for node in graph.nodes:
        if node.kind == "ScalarData" and node.argument is not None:
            types[node.argument] = _C_TYPES.get(node.dtype, f"{node.dtype}_t")
    parameters = "".join(f"{kind} a{at}, " for at, kind in enumerate(types))
    copies = "".join(f"    memcpy(&words[{at}], &a{at}, sizeof a{at});\n" for at in range(len(types)))
    sizes = len(graph.size_variables)
    return f"""#include <string.h>
int npuEmulatorLaunchGraph(const char *graph, const uint64_t *words, uint64_t count);
int64_t AutofuseLaunch(uint32_t blocks, void *stream, {parameters}void *workspace, AutofuseTilingData *tiling) {{
    uint64_t words[{len(types) + sizes}] = {{0}};
    if (blocks != 1 || tiling->blocks != 1) return -1;
{copies}    memcpy(&words[{len(types)}], tiling->sizes, {sizes} * sizeof *words);
    return npuEmulatorLaunchGraph({json.dumps(graph.to_json())}, words, sizeof words / sizeof *words);
}}
"""
