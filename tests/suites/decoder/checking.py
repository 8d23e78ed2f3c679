import json

from safetensors.numpy import load_file, save_file

from perfpar.core.suite import Request
from perfpar.originals.small import small_model
from perfpar.suites.decoder import check_cases
from tests.judging import judge_all


def check(load, case, model="small", dtype="float32", **options):
    """The verdict of one case of `perfpar check decoder`."""
    request = Request("decoder", str(model), dtype, options=options)
    chosen = [each for each in check_cases(request) if each.name == case]
    return judge_all(chosen, load)[f"{case}/{dtype}"]


def altered_small_model(folder, alter=lambda weights: None, **settings):
    config = json.loads((small_model() / "config.json").read_bytes())
    weights = load_file(small_model() / "model.safetensors")
    alter(weights)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | settings))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
