"""A COCO-trained hub detector on 300 PASCAL VOC images, with no training: python benchmarks/hub.py DATA [hf:NAME]"""

import sys
import time

from common import percents

from detkit.all import Detector, evaluate, read_dataset

COCO_TO_VOC = {
    "airplane": "aeroplane",
    "motorcycle": "motorbike",
    "couch": "sofa",
    "tv": "tvmonitor",
    "dining table": "diningtable",
    "potted plant": "pottedplant",
}

detector = Detector.load(sys.argv[2] if len(sys.argv) > 2 else "hf:facebook/detr-resnet-50")
detector.classes[:] = [COCO_TO_VOC.get(name, name) for name in detector.classes]
data, start = read_dataset(sys.argv[1]).sample(valid=300), time.monotonic()
print(f"{percents(evaluate(detector, data))}; {(time.monotonic() - start) / 300:.2f} s an image")
