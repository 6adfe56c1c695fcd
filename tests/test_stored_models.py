"""Models that releases saved find what they found then."""

import json

import numpy as np
from old_runs import FIXTURES

from detkit.detector import Detector


def test_a_model_of_format_version_2_gives_its_recorded_detections():
    found = Detector.load(FIXTURES / "model_v2").predict(FIXTURES / "scene.png")
    recorded = json.loads((FIXTURES / "scene_v2.json").read_text())
    assert len(recorded) == 3 and found.labels == [each["label"] for each in recorded]
    assert np.allclose(found.boxes, [each["box"] for each in recorded], atol=1)
    assert np.allclose(found.scores, [each["score"] for each in recorded], atol=0.02)


def test_a_model_of_format_version_3_keeps_its_scores_and_all_its_labels():
    recorded = json.loads((FIXTURES / "scene_v3.json").read_text())
    old = Detector.load(FIXTURES / "model_v3")
    for detector in (old, Detector.load(old.save("again"))):
        found = detector.predict(FIXTURES / "scene.png", threshold=0.08)
        assert len(recorded) > 3 and found.labels == [each["label"] for each in recorded]
        assert np.allclose(found.boxes, [each["box"] for each in recorded], atol=0.1)
        assert np.allclose(found.scores, [each["score"] for each in recorded], atol=0.002)
