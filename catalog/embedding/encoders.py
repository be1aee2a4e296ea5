"""Pretrained models, loaded by name or from a folder, that turn pictures or text into vectors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.utils import cached_file

from evenrank.catalog.embedding.pictures import load_picture
from evenrank.errors import InputError

MAX_TOKENS = 512


class PictureEncoder:
    def __init__(self, name: str, device: str | None) -> None:
        with _loading(name, "pictures"):
            self._model = _load_model(name, device)
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                name, backend="pil", trust_remote_code=False
            )
        self._has_class_token = any("cls_token" in weight for weight, _ in self._model.named_parameters())

    def prepare(self, path: str) -> Any:
        return self._processor(images=load_picture(path), return_tensors="pt")["pixel_values"]

    def encode(self, prepared: list[Any]) -> NDArray[np.float32]:
        pixels = torch.cat(prepared).to(self._model.device)
        with torch.inference_mode():
            if hasattr(self._model, "get_image_features"):  # CLIP and its relatives
                return _array(self._model.get_image_features(pixel_values=pixels).pooler_output)
            # Not the pooler: a classifier's checkpoint has none, and would get a random one.
            states = self._model(pixel_values=pixels).last_hidden_state
        if states.ndim == 4:
            return _array(states.mean(dim=(2, 3)))
        return _array(states[:, 0] if self._has_class_token else states.mean(dim=1))


class TextEncoder:
    def __init__(self, name: str, device: str | None) -> None:
        with _loading(name, "text"):
            self._model = _load_model(name, device)
            if self._model.main_input_name != "input_ids" or self._model.config.is_encoder_decoder:
                raise ValueError("it is not a text encoder")
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if self._tokenizer.pad_token is None:
                raise ValueError("its tokenizer cannot pad, so it is not an embedding model")
            self._pooling = _settings(name, "1_Pooling/config.json")
            limit = _settings(name, "sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
        self._tokenizer.padding_side = "right"
        self._max_tokens = min(limit, self._tokenizer.model_max_length)

    def prepare(self, text: str) -> Any:
        return text

    def encode(self, prepared: list[Any]) -> NDArray[np.float32]:
        tokens = self._tokenizer(
            prepared, padding=True, truncation=True, max_length=self._max_tokens, return_tensors="pt"
        ).to(self._model.device)
        with torch.inference_mode():
            if hasattr(self._model, "get_text_features"):
                return _array(self._model.get_text_features(**tokens).pooler_output)
            states = self._model(**tokens).last_hidden_state
        real = tokens["attention_mask"]
        if self._pooling.get("pooling_mode_cls_token") or self._pooling.get("pooling_mode") == "cls":
            return _array(states[:, 0])
        if self._pooling.get("pooling_mode_lasttoken") or self._pooling.get("pooling_mode") == "lasttoken":
            return _array(states[torch.arange(len(states)), real.sum(dim=1) - 1])
        return _array((states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True))


def _load_model(name: str, device: str | None) -> Any:
    try:
        place = torch.empty(0, device=device or torch.accelerator.current_accelerator(check_available=True))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use --device {device} ({_first_line(error)}); try --device cpu") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(
        name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    return model.to(place.device).eval()


def _settings(name: str, file: str) -> dict[str, Any]:
    """One of the files in which sentence-transformers says how a model is meant to be used."""
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


@contextmanager
def _loading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot load {name!r} as a model for {kind} ({_first_line(error)}); give --model a name on "
            "Hugging Face, or a folder with config.json and safetensors weights"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def _array(vectors: Any) -> NDArray[np.float32]:
    return np.asarray(vectors.cpu(), np.float32)
