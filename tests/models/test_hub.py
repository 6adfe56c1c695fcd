"""Hub detectors, on tiny random configurations saved in the hub's layout."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from box_helpers import batch_of
from helpers import make, picture, voc
from torchvision.transforms import v2

from detkit.all import Detector, DetkitError, detection_dls, detection_learner, read_dataset
from detkit.models.hub import HubHead, input_plan, processor_settings, read_hub_model

KINDS = ["detr", "rt_detr_v2", "d_fine"]
SQUARE = {"size": {"height": 96, "width": 96}}
IMAGES = torch.randint(255, (2, 96, 96, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
TARGETS = batch_of(torch.tensor([[10.0, 20, 60, 70]])).expand(2, -1, -1)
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
        backbone = transformers.ResNetConfig(embedding_size=8, layer_type="basic", **STAGES)
        not_timm = {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}  # for version 5.0
        return transformers.DetrConfig(backbone_config=backbone, **not_timm, **SMALL)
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


def saved(kind, processor, dtype=torch.float32, file="preprocessor_config.json"):
    """Write a model to the folder `hub`."""
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(configuration(kind)).to(dtype).eval()
    model.save_pretrained("hub")
    if processor is not None:
        Path("hub", file).write_text(json.dumps(processor))
    return model


def read_head():
    card, state = read_hub_model("hub")
    head = HubHead(None, card.preprocessing.size_wh, len(card.classes), **card.architecture.options)
    head.load_state_dict({key.removeprefix("head."): value for key, value in state.items()})
    return card, head


@pytest.mark.parametrize("kind", KINDS)
def test_predict_fine_tune_save_and_load(kind, data, cli):
    saved(kind, SQUARE)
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


def test_a_hub_detector_exports(data, cli):
    """Tracing is slow, so one kind stands for all: it has attention, sampling, chosen queries and assertions."""
    model = saved("rt_detr_v2", SQUARE)
    for layer in model.modules():  # as they start, the features vanish and all the queries tie
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    model.save_pretrained("hub")
    status, _, errors = cli("export", "hf:hub", "m.onnx")
    assert status == 0, errors
    ours, theirs = (Detector.load(each).predict(data.valid[0].path, 0) for each in ("hf:hub", "m.onnx"))
    assert len(ours) and np.allclose(ours.scores, theirs.scores, atol=1e-4)


def test_a_folder_that_is_no_detector(refused, tmp_path):
    assert "Cannot load hf:" in refused("predict", f"hf:{tmp_path}", "a.jpg")


@pytest.mark.parametrize(
    ("kind", "settings", "file", "processor"),
    [
        ("detr", None, "", "DetrImageProcessor"),
        ("d_fine", None, "", "RTDetrImageProcessor"),
        ("detr", {}, "preprocessor_config.json", "DetrImageProcessor"),
        (
            "detr",
            {"do_rescale": False, "image_mean": 100, "image_std": 50},
            "preprocessor_config.json",
            "DetrImageProcessor",
        ),
        ("detr", {"image_mean": [0.1, 0.2, 0.3]}, "processor_config.json", "DetrImageProcessor"),
    ],
)
def test_pixels_are_normalised_as_by_the_models_own_processor(kind, settings, file, processor, capsys):
    saved(kind, {"image_processor": settings} if file == "processor_config.json" else settings, file=file)
    wanted = getattr(transformers, processor)(**settings or {})(IMAGES[0].numpy(), do_resize=False, return_tensors="pt")
    assert torch.allclose(read_head()[1](IMAGES[:1], []).pixels, wanted.pixel_values, atol=1e-5)
    assert ("Using the defaults" in capsys.readouterr().err) == (not settings)


@pytest.mark.parametrize(
    ("settings", "size_wh"),
    [
        ({"size": {"height": 64, "width": 96}}, (96, 64)),
        ({"size": {"max_height": 64, "max_width": 96}}, (96, 64)),
        (
            {"size": {"max_height": 90, "max_width": 90}, "do_pad": True, "pad_size": {"height": 96, "width": 96}},
            (96, 96),
        ),
        ({"size": {"shortest_edge": 64, "longest_edge": 96}, "pad_size": {"height": 96, "width": 96}}, (96, 96)),
        ({"size": {"shortest_edge": 64, "longest_edge": 96}}, (64, 64)),
        ({"size": {"longest_edge": 96}}, (96, 96)),
        ({"size": 64, "max_size": 96, "feature_extractor_type": "DetrFeatureExtractor"}, (64, 64)),
    ],
)
def test_each_form_of_size(settings, size_wh):
    Path("preprocessor_config.json").write_text(json.dumps(settings))
    assert input_plan(processor_settings(".", "detr")).size_wh == size_wh


@pytest.mark.parametrize(
    "settings", [{"size": {"height": 9999, "width": 64}}, {"size": {"side": 3}}, {"image_std": [1, 2]}]
)
def test_a_processor_that_makes_no_sense_is_refused(settings):
    saved("detr", settings)
    with pytest.raises(DetkitError, match="hf:hub.*preprocessor_config.json"):
        read_hub_model("hub")


def test_an_unknown_processor_is_not_guessed():
    with pytest.raises(DetkitError, match="how to prepare its images"):
        processor_settings(".", "bert")


@pytest.mark.parametrize(("kind", "dtype"), [("detr", torch.float16), ("rt_detr_v2", torch.bfloat16)])
def test_a_checkpoint_in_sixteen_bits_runs_in_fp32(kind, dtype):
    model = saved(kind, SQUARE, dtype).float()
    head = read_head()[1].eval()
    raw = head(IMAGES, [])
    assert {weight.dtype for weight in head.parameters()} == {torch.float32}
    assert torch.allclose(head.run(raw).logits, model(raw.pixels).logits, atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_reaches_the_layers_but_not_the_boxes_and_an_overflow_is_a_nan_loss(kind):
    config = configuration(kind).to_dict()
    untouched = copy.deepcopy(config)
    head = copy.deepcopy(HubHead(None, (96, 96), 4, config, [0.5] * 3, [0.5] * 3))
    assert config == untouched
    first, seen = next(layer for layer in head.modules() if isinstance(layer, torch.nn.Conv2d)), []
    first.register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            raw = head(IMAGES, [])
        loss = head.make_loss()(raw, TARGETS)
        loss.backward()
        assert loss.isfinite() and loss.dtype == raw.result.pred_boxes.dtype == head.decode(raw).dtype == torch.float32
    assert seen == [torch.bfloat16, torch.float16]

    last = "model.class_labels_classifier" if kind == "detr" else "model.model.decoder.class_embed.1"
    for layer in (head.get_submodule(last), first):
        broken = layer.register_forward_hook(lambda layer, inputs, output: output * torch.inf)
        loss = head.make_loss()(head(IMAGES, []), TARGETS)
        loss.backward()
        assert loss.isnan()
        broken.remove()


@pytest.mark.parametrize("size_wh", [(200, 100), (70, 190)])
@pytest.mark.parametrize("pad_size", [None, {"height": 64, "width": 96}])
def test_a_model_that_expects_padding_trains_and_predicts_on_what_its_processor_gives(size_wh, pad_size):
    box, canvas = [10, 20, 60, 80], {"height": 64, "width": 96}
    processor = transformers.DetrImageProcessor(size={"max_height": 64, "max_width": 96}, pad_size=pad_size)
    saved("detr", processor.to_dict())
    for seed, name in enumerate(["train/a", "train/b", "valid/a"]):
        make({f"{name}.xml": voc(["car", *box], name=f"{name[-1]}.png", size=size_wh)})
        picture(seed, size_wh).save(f"data/{name}.png")
    data = read_dataset("data")
    photo, (box,) = data.valid[0].load(), data.valid.objects.boxes
    label = {"bbox": [*box[:2], *box[2:] - box[:2]], "category_id": 0, "area": 1}
    wanted = processor(photo, {"image_id": 0, "annotations": [label]}, pad_size=canvas, return_tensors="pt")

    learn = detection_learner(detection_dls(data, item_tfms=[v2.Identity()], batch_tfms=[]), "hf:hub")
    head, (images, targets) = learn.network.head, learn.dls.valid.one_batch()
    assert (head(images, []).pixels - wanted.pixel_values).abs().max() < 0.04
    for rows in (targets[0], *learn.dls.train.one_batch()[1]):  # the second by way of the photo's own size
        assert torch.allclose(head.make_loss().labels(rows)["boxes"], wanted.labels[0]["boxes"], atol=1e-5)

    perfect = torch.tensor([[[*targets[0, 0, :4], 0.9, 0]]])
    assert np.allclose(learn.dls.valid.in_original_pixels(perfect)[0].boxes, box, atol=1e-3)
    seen = []
    card = Detector.load(Detector.from_learner(learn).save("model")).card
    detector = Detector(card, lambda batch: seen.append(batch) or perfect.numpy())
    assert np.allclose(detector.predict(photo, 0.5).boxes, box, atol=1e-3) and np.array_equal(seen[0], images)


def test_the_learner_runs_it_in_sixteen_bits_and_skips_a_step_that_overflows(data, monkeypatch):
    monkeypatch.setenv("DETKIT_BF16", "1")
    saved("detr", SQUARE)
    learn, seen = detection_learner(detection_dls(data, bs=4), "hf:hub").to_bf16(), []

    def overflow_once(layer, inputs, output):
        seen.append(output.dtype)
        return output * torch.inf if len(seen) == 1 else output

    layer = learn.network.head.model.class_labels_classifier
    before = layer.weight.detach().clone()
    layer.register_forward_hook(overflow_once)
    learn.fit(1, 1e-3)
    assert seen[:2] == [torch.bfloat16, torch.bfloat16] and not torch.equal(layer.weight, before)
    assert all(weight.isfinite().all() for weight in learn.network.parameters())


def test_fastais_habits_hold_for_a_hub_detector(data):
    saved("detr", SQUARE)
    learn = detection_learner(detection_dls(data, bs=4), "hf:hub")
    backbone = [weight for name, weight in learn.model.named_parameters() if ".backbone." in name]
    for train, moves in [(lambda: (learn.freeze(), learn.fit(1)), False), (lambda: learn.fine_tune(1, None, 0), True)]:
        before = [weight.clone() for weight in backbone]
        train()
        assert all(map(torch.equal, before, backbone)) != moves
    assert "Total params" in learn.summary() and len(learn.tta(n=1)[0]) == 5
