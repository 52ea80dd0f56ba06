from .fused.window_sizes import mega_moe_window_mib as mega_moe_window_mib
