import json

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from perfpar.suites.module.inputs import seeded, voice
from tests.suites.module.test_suite import check, with_own_errors

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = {"vocab_size": 60, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 3}
DECODER = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16}
BOTH = DECODER | IDS | {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def whisper():
    config = hf.WhisperConfig(**BOTH, bos_token_id=2, num_mel_bins=20, max_source_positions=30)
    return hf.WhisperForConditionalGeneration(config)


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (40, 30), "conv_kernel": (40, 30)}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**ENCODER, **convolutions))


def bart():
    return hf.BartForConditionalGeneration(hf.BartConfig(**BOTH))


def bart_classifier():
    return hf.BartForSequenceClassification(hf.BartConfig(**BOTH))


def trocr():
    encoder = hf.ViTModel(hf.ViTConfig(**ENCODER, image_size=32))
    decoder = hf.TrOCRForCausalLM(hf.TrOCRConfig(**DECODER, **IDS))
    return hf.VisionEncoderDecoderModel(encoder=encoder, decoder=decoder)


def saved(make, folder):
    """Without the weights that the published checkpoints lack."""
    torch.manual_seed(0)
    make().save_pretrained(folder)
    file = folder / "model.safetensors"
    weights = load_file(file).items()
    kept = {key: x.clone() for key, x in weights if "pooler" not in key and "masked" not in key}
    save_file(kept, file, {"format": "pt"})
    return folder


@pytest.mark.parametrize("make", [whisper, wav2vec2, bart, bart_classifier, trocr])
def test_a_model_of_speech_or_with_a_decoder_needs_no_inputs(tmp_path, make):
    broken = []

    def change(model):
        modules = model.named_modules()
        name, norm = [each for each in modules if isinstance(each[1], torch.nn.LayerNorm)][-1]
        norm.weight.data[0] *= 1.01
        broken.append(f"{name} (LayerNorm)")

    assert check(lambda model: model, saved(make, tmp_path)).passed
    assert with_own_errors(check(change, tmp_path)) == broken


def test_the_models_files_say_how_its_decoder_begins_and_its_speech_is_prepared(tmp_path):
    prompt = {"is_multilingual": True, "lang_to_id": {"<|de|>": 5, "<|en|>": 4}}
    prompt |= {"task_to_id": {"transcribe": 7}, "no_timestamps_token_id": 9}
    (tmp_path / "generation_config.json").write_text(json.dumps(prompt))
    first, second = (each.kwargs for each in seeded(whisper(), str(tmp_path)))
    assert first["decoder_input_ids"][:, :4].tolist() == [[3, 4, 7, 9]] * 2
    assert first["input_features"].shape == second["input_features"].shape == (2, 20, 60)
    assert not any(torch.equal(first[key], second[key]) for key in first)

    settings = {"sampling_rate": 8000, "return_attention_mask": True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    mask = seeded(wav2vec2(), str(tmp_path))[0].kwargs["attention_mask"]
    assert mask.sum(1).tolist() == [24000, 16000]


def test_wav2vec2_bert_gets_features_and_not_samples():
    model = hf.Wav2Vec2BertModel(hf.Wav2Vec2BertConfig(**ENCODER))
    assert seeded(model, None)[0].run(model).last_hidden_state.shape[::2] == (2, 16)


@pytest.mark.parametrize("seed", range(3))
def test_a_voice_does_not_clip_and_has_its_power_where_speech_does(seed):
    wave = voice(16000, 16000, np.random.default_rng(seed))
    power = abs(np.fft.rfft(wave)) ** 2  # one bin for each hertz
    assert 0.01 < abs(wave).max() < 1
    assert power[80:4000].sum() > 0.9 * power.sum()
