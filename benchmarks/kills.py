"""Kill one training run 20 times at random moments, resume it, and compare it with an unbroken run."""

import random
import signal
import subprocess
import time

from common import DETKIT, cold_start, measure

from detkit.data.scenes import make_scenes

rng = random.Random(0)
with cold_start() as scratch:
    data = make_scenes(48, 8, scratch / "data")
    train = [*DETKIT, "train", data, "--size=84", "--epochs=120", "--views=2", "--resume", "--out"]
    run, places = scratch / "killed", []
    for kill in range(20):
        with subprocess.Popen([*train, run], stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr or [] if line.startswith("Training accurate"))
            time.sleep(rng.uniform(0, 1.5))
            process.send_signal(signal.SIGINT if kill % 4 == 3 else signal.SIGKILL)
            process.communicate()
        assert process.returncode, "the run ended before it was killed"
        history = run / "history.csv"
        places.append(len(history.read_text().splitlines()) - 1 if history.exists() else 0)
    measure(*train, run)
    with cold_start():
        measure(*train, scratch / "whole")
    same = all(
        (run / name).read_bytes() == (scratch / "whole" / name).read_bytes()
        for name in ("model.safetensors", "model.json")
    )
    print(f"Epochs done at each kill: {places}\nThe models are {'byte for byte the same' if same else 'DIFFERENT'}")
