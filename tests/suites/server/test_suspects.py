"""A server's mistake is named from its log-probabilities or its text, also under quantising."""

import pytest
from safetensors.numpy import load_file, save_file

from tests.suites.server.checking import check
from tests.suites.server.tiny import write_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("habits", "case", "suspect"),
    [
        ("rope_base", "logprobs", "rope_theta is 100,000, not 10,000"),
        ("epsilon", "logprobs", "rms_norm_eps is 0.001, not 1e-05"),
    ],
)
def test_a_mistake_is_named(tiny, habits, case, suspect):
    assert check(tiny, habits, case)[case].evidence["suspect"] == suspect


def test_a_hosted_server_gets_no_pass_where_a_gross_mistake_would_not_show(
    tmp_path, tmp_path_factory
):
    model = write_model(tmp_path, tame=False)
    assert check(model, "int4", "logprobs", "int4")["logprobs"].passed
    wrong = check(model, "int4 small_rope_base", "logprobs", "int4")["logprobs"]
    assert wrong.evidence["suspect"] == "rope_theta is 1,000, not 10,000"

    deaf = write_model(tmp_path_factory.mktemp("deaf"), tame=False)
    weights = load_file(deaf / "model.safetensors")
    faint = {name: x * 0.01 for name, x in weights.items() if "q_proj" in name}
    save_file(weights | faint, deaf / "model.safetensors", {"format": "pt"})
    blind = check(deaf, "int4", "logprobs", "int4", tokens="48")["logprobs"]
    assert blind.is_unjudged
    assert "--weights" in blind.message
