"""What a model is run on: two sets of inputs, so that state which outlives a call shows."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Skip
from perfpar.originals.hooks import ModuleInputs
from perfpar.system.files import read_json
from perfpar.system.hub import optional_model_file

SEEDS = (0, 1)

_TOKENS, _LARGEST_ID, _SECONDS = 32, 1000, 3
_SHARES_FILLED = ((1, 2 / 3), (1 / 2, 1))  # of each row, for each seed; the rest is padding
_SYLLABLES_A_SECOND, _HARMONICS = 4, 30
_FORMANT_RANGES, _FORMANT_WIDTH = ((300, 800), (900, 2200), (2400, 3200)), 120  # in hertz
_FEED_THEIR_OWN_DECODER = ("ForSequenceClassification", "ForQuestionAnswering")

Keywords = dict[str, Tensor]


def _settings(name: str | None, file: str) -> dict[str, Any]:
    """Those of a file that a model need not have. `name` is None for a model that code makes."""
    path = optional_model_file(name, file) if name else None
    return read_json(path) if path else {}


def _text_length(config: Any) -> int:
    """Long enough to reach the last bucket of relative positions."""
    farthest = getattr(config, "relative_attention_max_distance", 0)
    positions = ("max_position_embeddings", "max_target_positions")
    limits = (limit for key in positions if (limit := getattr(config, key, 0) or 0) > 0)
    return int(min([max(_TOKENS, farthest * 3 // 2), *limits]))


def _ids(config: Any, rows: int, length: int, random: np.random.Generator) -> Tensor:
    largest = min(_LARGEST_ID, config.vocab_size)
    return torch.from_numpy(random.integers(largest // 10, largest, (rows, length)))


def _texts(model: Any, name: str | None, seed: int) -> Keywords:
    config = model.config
    text = getattr(config, "encoder", None) or config.get_text_config()
    length = _text_length(text)
    ids = _ids(text, 2, length, np.random.default_rng(seed))
    ends = torch.tensor([int(length * share) for share in _SHARES_FILLED[seed]])
    mask = torch.arange(length) < ends[:, None]
    end, padding = (getattr(text, f"{kind}_token_id", None) for kind in ("eos", "pad"))
    if config.is_encoder_decoder and isinstance(end, int):  # BART classifies a text by this token
        ids[[0, 1], ends - 1] = end
    if isinstance(padding, int) and 0 <= padding < text.vocab_size:
        ids[~mask] = padding
    return {"input_ids": ids, "attention_mask": mask.long()}


def _images(model: Any, name: str | None, seed: int) -> Keywords:
    config = getattr(model.config, "encoder", model.config)
    side = getattr(config, "image_size", 224)
    sides = (side, side) if isinstance(side, int) else side
    shape = 1, getattr(config, "num_channels", 3), *sides
    return {"pixel_values": torch.randn(shape, generator=torch.Generator().manual_seed(seed))}


def voice(samples: int, rate: int, random: np.random.Generator) -> Array:
    """Syllables of changing pitch and vowel, between breaths of noise."""
    syllable = np.arange(samples) * _SYLLABLES_A_SECOND / rate
    knots = np.arange(int(syllable[-1]) + 2)

    def gliding(low: float, high: float) -> Array:
        return np.interp(syllable, knots, random.uniform(low, high, len(knots)))

    pitch, formants = gliding(90, 220), [gliding(*each) for each in _FORMANT_RANGES]
    phase, vowels = 2 * np.pi * pitch.cumsum() / rate, np.zeros(samples)
    for harmonic in range(1, _HARMONICS + 1):
        gain = sum(1 / (1 + ((harmonic * pitch - at) / _FORMANT_WIDTH) ** 2) for at in formants)
        vowels += gain / harmonic * np.sin(harmonic * phase)
    loudness = np.sin(np.pi * syllable) ** 2
    noise = random.normal(size=samples) * (0.002 + 0.02 * (1 - loudness) ** 4)
    wave: Array = 0.3 * vowels * loudness * gliding(0.3, 1) + noise
    return wave.astype(np.float32)


def _feature_extractor(config: Any, name: str | None) -> Any:
    """The model's own, or else the usual one for its kind."""
    import transformers

    settings = _settings(name, "preprocessor_config.json")
    settings = settings or _settings(name, "processor_config.json").get("feature_extractor", {})
    if not settings and config.model_type == "whisper":
        settings = {"feature_size": config.num_mel_bins}
    named = getattr(transformers, settings.get("feature_extractor_type", ""), None)
    if config.model_type == "wav2vec2-bert":  # for which transformers lists one that does not fit
        named = named or transformers.SeamlessM4TFeatureExtractor
    if not (kind := named or transformers.FEATURE_EXTRACTOR_MAPPING.get(type(config), None)):
        why = "the model has no feature extractor: give --option inputs=FILE.py:NAME"
        raise Skip(why, Cause.MODEL_FILES)
    return kind.from_dict(settings)


def _speech(model: Any, name: str | None, seed: int) -> Keywords:
    config = getattr(model.config, "encoder", model.config)
    extractor, random = _feature_extractor(config, name), np.random.default_rng(seed)
    rate = extractor.sampling_rate
    samples, padding = _SECONDS * rate, dict[str, Any](padding="longest")
    shares = _SHARES_FILLED[seed]
    if config.model_type == "whisper":  # which takes exactly two frames for each of its positions
        samples = 2 * config.max_source_positions * extractor.hop_length
        padding = {"padding": "max_length", "max_length": samples}
    elif not extractor.return_attention_mask:  # such a model takes padding for a part of the voice
        shares = 1, 1
    waves = [voice(int(samples * share), rate, random) for share in shares]
    return dict(extractor(waves, sampling_rate=rate, return_tensors="pt", **padding))


def _decoder_start(config: Any, name: str | None) -> list[int]:
    """The ids with which the model begins to generate."""
    decoder = getattr(config, "decoder", config)
    files = (_settings(name, file) for file in ("config.json", "generation_config.json"))
    sources = (vars(decoder), vars(config), *files)
    settings = {key: x for source in sources for key, x in source.items() if x is not None}
    first = (settings.get(f"{kind}_token_id") for kind in ("decoder_start", "bos", "pad"))
    start = [next((id for id in first if isinstance(id, int)), 0)]
    if settings.get("is_multilingual") and "lang_to_id" in settings:  # Whisper's prompt
        start += [min(settings["lang_to_id"].values()), settings["task_to_id"]["transcribe"]]
    forced = ("forced_bos_token_id", "no_timestamps_token_id")
    return start + [settings[key] for key in forced if key in settings]


def _decoder_ids(config: Any, name: str | None, rows: int, seed: int) -> Tensor:
    """Fewer than the encoder gets, so that neither length can stand in for the other."""
    decoder, start = getattr(config, "decoder", config), _decoder_start(config, name)
    ids = _ids(decoder, rows, _text_length(decoder) * 3 // 4, np.random.default_rng([seed, 1]))
    ids[:, : len(start)] = torch.tensor(start)
    return ids


_BY_MAIN_INPUT: dict[str, Callable[[Any, str | None, int], Keywords]] = {
    "input_ids": _texts,
    "pixel_values": _images,
    "input_values": _speech,
    "input_features": _speech,
}


def seeded(model: Any, name: str | None) -> list[ModuleInputs]:
    """For a `transformers` model of text, images or speech; else none. `name` has its files."""
    if not hasattr(model, "config"):
        return []
    encoder = getattr(model, "encoder", None)  # a model that joins two may not know its own input
    main = getattr(encoder, "main_input_name", None) if hasattr(model.config, "encoder") else None
    if not (make := _BY_MAIN_INPUT.get(main or getattr(model, "main_input_name", None) or "")):
        return []
    sets = [make(model, name, seed) for seed in SEEDS]
    takes_ids = "decoder_input_ids" in inspect.signature(model.forward).parameters
    if takes_ids and not type(model).__name__.endswith(_FEED_THEIR_OWN_DECODER):
        for seed, keywords in zip(SEEDS, sets, strict=True):
            rows = len(next(iter(keywords.values())))
            keywords["decoder_input_ids"] = _decoder_ids(model.config, name, rows, seed)
    return [ModuleInputs((), keywords) for keywords in sets]
