"""The public names of one release's `torch.npu`, how they differ from CUDA's, and those that no test calls."""

RELEASE = "2.13.0"
# What `walk.public_names` finds in it.
_NAMES = """
    BFloat16Storage BFloat16Tensor BoolStorage BoolTensor ByteStorage ByteTensor CharStorage CharTensor CubeMathType
    DoubleStorage DoubleTensor Event Event.elapsed_time Event.from_ipc_handle Event.ipc_handle Event.query
    Event.record Event.recorded_time Event.synchronize Event.wait ExternalEvent ExternalEvent.record
    ExternalEvent.reset ExternalEvent.wait ExternalStream FloatStorage FloatTensor HalfStorage HalfTensor IntStorage
    IntTensor LongStorage LongTensor MemPool MemPool.snapshot MemPool.use_count NPUGraph NPUGraph.capture_begin
    NPUGraph.capture_end NPUGraph.debug_dump NPUGraph.pool NPUGraph.replay NPUGraph.reset
    NPUGraph.super_kernel_optimize NPUGraph.update NPUPluggableAllocator NpuGraphOpHandler
    NpuGraphOpHandler.get_update_specs NpuGraphOpHandler.postprocess_result NpuGraphOpHandler.prepare_capture
    NpuGraphOpHandler.record_wrap_kwarg NpuGraphOpHandler.update_args ShortStorage ShortTensor Stream Stream.query
    Stream.record_event Stream.set_data_preprocess_stream Stream.synchronize Stream.wait_event Stream.wait_stream
    StreamContext SyncLaunchStream SyncLaunchStream.query SyncLaunchStream.record_event
    SyncLaunchStream.set_data_preprocess_stream SyncLaunchStream.synchronize SyncLaunchStream.wait_event
    SyncLaunchStream.wait_stream aclnn.backends.version amp.GradScaler amp.GradScaler.clear_npu_overflow_flag
    amp.GradScaler.get_npu_overflow_flag amp.GradScaler.load_state_dict amp.GradScaler.scale amp.GradScaler.state_dict
    amp.GradScaler.step amp.GradScaler.unscale_ amp.GradScaler.update amp.autocast
    amp.common.amp_definitely_not_available amp.custom_bwd amp.custom_fwd are_compatible_impl_enabled
    backends.NPUFFTPlanCache backends.NPUFFTPlanCache.clear backends.fft_plan_cache caching_allocator_alloc
    caching_allocator_delete can_device_access_peer change_current_allocator check_uce_in_memory
    clear_npu_overflow_flag config conv current_blas_handle current_device current_stream default_stream device
    device_count device_of disable_deterministic_with_backward empty_cache empty_virt_addr_cache
    enable_deterministic_with_backward enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp finalize_dump
    flash_sdp_enabled get_allocator_backend get_amp_supported_dtype get_autocast_dtype get_device_capability
    get_device_limit get_device_name get_device_properties get_mm_bmm_format_nd get_npu_overflow_flag
    get_per_process_memory_fraction get_rng_state get_rng_state_all get_soc_version get_stream_limit
    get_sync_debug_mode get_task_queue_enable graph graph_pool_handle graph_task_group_begin graph_task_group_end
    graph_task_update_begin graph_task_update_end host_empty_cache host_memory_stats host_memory_stats_as_nested_dict
    init init_dump initial_seed ipc_collect is_autocast_enabled is_available is_bf16_supported
    is_current_stream_capturing is_initialized is_jit_compile_false make_graphed_callables manual_seed manual_seed_all
    math_sdp_enabled matmul max_memory_allocated max_memory_cached max_memory_reserved mem_efficient_sdp_enabled
    mem_get_info memory_allocated memory_cached memory_reserved memory_snapshot memory_stats
    memory_stats_as_nested_dict memory_summary mstx mstx.annotate mstx.mark mstx.mstx_range mstx.range_end
    mstx.range_pop mstx.range_push mstx.range_start npugraph_ex.compile_fx npugraph_ex.inference.cache_compile
    npugraph_ex.inference.readable_cache npugraph_ex.register_replacement npugraph_ex.scope.deterministic
    npugraph_ex.scope.limit_core_num npurt obfuscation_calculate obfuscation_finalize obfuscation_initialize
    preferred_linalg_library register_npu_graph_handler reset_accumulated_host_memory_stats
    reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached reset_peak_host_memory_stats
    reset_peak_memory_stats reset_stream_limit restart_device sdp_kernel seed seed_all set_aoe set_autocast_dtype
    set_autocast_enabled set_compile_mode set_deterministic_level set_device set_device_limit set_dump
    set_mm_bmm_format_nd set_op_timeout_ms set_option set_per_process_memory_fraction set_rng_state set_rng_state_all
    set_stream set_stream_limit set_sync_debug_mode set_task_queue_enable stop_device stream stress_detect
    super_kernel_scope_begin super_kernel_scope_end synchronize use_compatible_impl use_mem_pool utilization
    utils.finalize_dump utils.get_cann_version utils.init_dump utils.is_force_overflow_check utils.is_support_inf_nan
    utils.npu_check_overflow utils.set_dump
"""
NAMES = frozenset(_NAMES.split())

# A reason, and the `name(parameter)` of CUDA's signatures that torch_npu does not take in the same way.
DIFFERENCES = {
    "torch_npu has another name for the parameter, so pass it by position": [
        "StreamContext(stream)",
        "can_device_access_peer(device)",
        "can_device_access_peer(peer_device)",
        "get_device_name(device)",
        "get_device_properties(device)",
        "graph(cuda_graph)",
    ],
    "a parameter of torch_npu's own comes before it, so pass it by keyword": [
        "amp.GradScaler(enabled)",
        "graph(capture_error_mode)",
    ],
    "torch_npu has the class ExternalEvent for this": ["Event(external)"],
    "it has no effect, because no Ascend chip emulates bfloat16": ["is_bf16_supported(including_emulation)"],
    "it selects a library of CUDA": ["sdp_kernel(enable_cudnn)"],
    "torch_npu does not have this option": [
        "MemPool.snapshot(include_traces)",
        "memory_snapshot(include_traces)",
        "NPUGraph(keep_graph)",
        "NPUGraph.capture_begin(check_input_liveness)",
        "graph(check_input_liveness)",
        "graph(enable_annotations)",
    ],
}

# A reason, and the names that no test calls.
NOT_CALLED = {
    "it stops, restarts or loads the whole card, which other tests may be using": [
        *("check_uce_in_memory", "restart_device", "set_op_timeout_ms", "stop_device", "stress_detect"),
    ],
    "it needs the keys and the service of a trusted execution environment": [
        *("obfuscation_calculate", "obfuscation_finalize", "obfuscation_initialize"),
    ],
    "it changes a state of CANN that has no effect in Python": [
        *("finalize_dump", "init_dump", "utils.finalize_dump", "utils.init_dump"),
        *("Stream.set_data_preprocess_stream", "SyncLaunchStream.set_data_preprocess_stream"),
    ],
    "it needs two processes on one real card": ["Event.from_ipc_handle", "Event.ipc_handle"],
    "torch_npu calls it, in the tests of graph updates": [
        *("NpuGraphOpHandler.postprocess_result", "NpuGraphOpHandler.prepare_capture"),
        "NpuGraphOpHandler.record_wrap_kwarg",
    ],
    "the tests use its one instance, `backends.fft_plan_cache`": ["backends.NPUFFTPlanCache"],
}
