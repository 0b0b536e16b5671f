# ruff: noqa
from facefront.vision.windows import (
    box_transforms,
    has_usable_landmarks as has_usable_landmarks,
    landmark_transforms,
    mean_shape as mean_shape,
    similarity_matrices as similarity_matrices,
)

place_boxes = box_transforms  # TEMP-ALIAS
place_on_landmarks = landmark_transforms  # TEMP-ALIAS
has_usable_landmarks = has_usable_landmarks  # TEMP-ALIAS
mean_shape = mean_shape  # TEMP-ALIAS
similarity_matrices = similarity_matrices  # TEMP-ALIAS
