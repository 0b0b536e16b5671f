from facefront.vision.windows import warp_windows

cut_windows = warp_windows  # TEMP-ALIAS
