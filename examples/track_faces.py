"""Print for how many frames each face of a video is in view.

python examples/track_faces.py VIDEO
"""

import sys
from collections import Counter

from facefront import Detector

frame_counts = Counter()
for detections in Detector.default().tracker().follow(sys.argv[1]):
    frame_counts.update(detections.track_ids.tolist())

for track_id, count in frame_counts.most_common():
    print(f"track {track_id}: {count} frames")
