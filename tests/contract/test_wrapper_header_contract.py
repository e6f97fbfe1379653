"""Where the wheel looks for the precompiled header of ascendc's wrappers. The header itself is not built."""

from npu_conformance.targets.ascend import AscendTarget


def header_folder(activates):
    if activates:
        AscendTarget().activate()
    from torch_npu._inductor.ascendc import compiler

    return compiler._compiler._wrapper_pch_paths([*compiler.get_compile_flags(), compiler._compiler.ABI])[0].resolve()


def test_all_cards_share_one_header(on_wheel, tmp_path):
    def folders(activates):
        variables = {"HOME": str(tmp_path / str(activates)), "NPU_EMULATOR_FULL_WRAPPER_BUILD": "1"}
        pinned = (AscendTarget().process_environment(cards, "ascendc") for cards in ([0], [1], [0, 1]))
        return {on_wheel(header_folder, activates, **variables, **each) for each in pinned}

    assert len(folders(activates=False)) == 3, "the wheel now shares the header itself"
    [shared] = folders(activates=True)
    assert shared.is_dir()
