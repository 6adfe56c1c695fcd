"""Hub detectors, on tiny random configurations saved in the hub's layout."""

import json

import numpy as np
import pytest
import torch
import transformers

from detkit.all import Detector, detection_dls, detection_learner

LABELS = {"id2label": dict(enumerate(["N/A", "person", "car", "N/A"]))}
SMALL = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 12,
    **LABELS,
}
STAGES = {"out_indices": [2, 3, 4], "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
REAL_TIME = {
    **SMALL,
    "encoder_hidden_dim": 32,
    "encoder_in_channels": [16, 24, 32],
    "decoder_in_channels": [32] * 3,
    "num_denoising": 8,
}


def configuration(kind):
    if kind == "detr":
        return transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(embedding_size=8, layer_type="basic", **STAGES), **SMALL
        )
    if kind == "rt_detr_v2":
        backbone = transformers.RTDetrResNetConfig(embedding_size=8, layer_type="basic", **STAGES)
        return transformers.RTDetrV2Config(backbone_config=backbone, **REAL_TIME)
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 8, 16, 24],
        stage_mid_channels=[8] * 4,
        stage_out_channels=[8, 16, 24, 32],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
        **STAGES,
    )
    return transformers.DFineConfig(backbone_config=backbone, **REAL_TIME)


@pytest.mark.parametrize("kind", ["detr", "rt_detr_v2", "d_fine"])
def test_predict_fine_tune_save_and_load(kind, data, cli, tmp_path):
    torch.manual_seed(0)
    transformers.AutoModelForObjectDetection.from_config(configuration(kind)).save_pretrained("hub")
    (tmp_path / "hub/preprocessor_config.json").write_text(json.dumps({"size": {"height": 96, "width": 96}}))
    photo = data.valid[0].path
    status, out, _ = cli("predict", "hf:hub", photo, "--json", "--threshold=0")
    assert status == 0 and json.loads(out)["objects"]

    start, learn = Detector.load("hf:hub").network, detection_learner(detection_dls(data, bs=4), "hf:hub")
    for name in learn.network.head.class_layers():
        ours, theirs = (network.head.get_submodule(name).weight for network in (learn.network, start))
        assert torch.equal(ours[data.classes.index("car")], theirs[2])
    before = learn.validate()[0]
    learn.fit(3, 1e-3)
    assert np.isfinite(learn.recorder.values).all() and learn.recorder.values[-1][1] != before
    Detector.from_learner(learn).save("model")
    assert np.allclose(Detector.load("model").predict(photo, 0).scores, learn.predict(photo, 0).scores, atol=1e-4)


def test_a_folder_that_is_no_detector(refused, tmp_path):
    assert "Cannot load hf:" in refused("predict", f"hf:{tmp_path}", "a.jpg")
